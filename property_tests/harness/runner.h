// Runs a property on many cases, on all threads, and shrinks the first failure.
#pragma once

#include <chrono>
#include <optional>

#include "property_tests/property.h"

namespace lockstep::props {

inline constexpr int64_t kDefaultCases = 200;

/// A case depends only on the seed, the property's name and the case's number.
struct Campaign {
  Device device = Device::cpu;
  int64_t seed = 1;
  /// The case numbers: first, first + step, and so on, below `end`.
  int64_t first = 0, step = 1, end = kDefaultCases;
  /// No case starts after this.
  std::chrono::steady_clock::time_point deadline = std::chrono::steady_clock::time_point::max();
  /// Called after each case, from any thread.
  std::function<void()> on_case;
  /// Called with the message of a failure, before it is shrunk.
  std::function<void(const std::string&)> on_failure;
};

struct Failure {
  int64_t number = 0;    ///< Of the case that failed.
  std::string original;  ///< Its message.
  std::string message;   ///< The shrunk case's.
  Choices choices;
  /// Writes the shrunk case as a case file. Empty if the property has no such form.
  std::function<void(const std::string&)> save;
  std::string kind;  ///< From Trial::classify.
};

struct Outcome {
  int64_t passed = 0, discarded = 0;
  std::string discard_reason;  ///< Of one such case.
  /// How many cases had both tags, for first <= second.
  std::map<std::pair<std::string, std::string>, int64_t> drawn;
  std::optional<Failure> failure;
};

/// Adds to `outcome`, which has no failure yet.
Outcome run_property(const Property& property, const Campaign& campaign, Outcome outcome = {});

/// The choices that are not the simplest, as "name=1,0,2 other=5".
std::string to_string(const Choices& choices);

}  // namespace lockstep::props
