// A property: a claim that is tried on random cases, by `lockstep check` and by the tests.
// Each one registers itself from its own file:
//
//   void sorting_twice(Trial& trial) {
//     std::vector<int> values(trial.between("count", 0, 9));
//     for (int& value : values) value = trial.between("value", 0, 99);
//     expect(sorted(sorted(values)) == sorted(values), "{} values changed", values.size());
//   }
//   const Registered<Property> entry{{.name = "sort/twice", .claim = "...", .body = sorting_twice}};
#pragma once

#include <functional>
#include <stdexcept>

#include "property_tests/trial.h"
#include "tools/registry.h"

namespace lockstep::props {

struct Property {
  std::string name;  ///< "topic/claim".
  std::string claim;
  /// Any exception but Discarded is a failure. Several threads run it at once, each with its own trial.
  std::function<void(Trial&)> body;
  bool needs_gpu = false;
  /// It gets one case for every `cost` that are asked for. At cost 1 a case should take about a millisecond.
  int cost = 1;
  /// Runs with no other trial beside it. A body that captures a CUDA graph needs this, because another
  /// thread's wait for the device would break the capture.
  bool exclusive = false;
  /// Optional: the tags that it can give, and which two can meet, so that the report names any never drawn.
  std::vector<std::string> variants;
  bool (*can_combine)(const std::string&, const std::string&) = nullptr;
};

class Falsified : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// The case is counted as neither passed nor failed.
class Discarded : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// Fails the trial unless `holds`. The arguments are evaluated either way.
template <class... Args>
void expect(bool holds, fmt::format_string<Args...> message, Args&&... args) {
  if (!holds) throw Falsified(fmt::format(message, std::forward<Args>(args)...));
}

}  // namespace lockstep::props
