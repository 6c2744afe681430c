// Which keys a query reaches through an engine's metadata, by the routes of SGLang's backends.
#pragma once

#include <stdexcept>

#include "reference/audit/ground_truth.h"

namespace lockstep::audit {

/// The metadata leads a kernel outside an array, or lacks one that it needs.
class Unreachable : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// Host metadata that may be wrong in any way: every read is checked.
class Metadata {
 public:
  explicit Metadata(const Fields& fields) : fields_(fields) {}

  [[nodiscard]] bool has(const std::string& name) const { return find_field(fields_, name) != nullptr; }
  [[nodiscard]] int64_t at(const std::string& name, int64_t i) const { return part(name, i, i + 1).front(); }
  /// Entries [begin, end) of a list, or of a matrix's row.
  [[nodiscard]] Slots part(const std::string& name, int64_t begin, int64_t end) const;
  [[nodiscard]] Slots row(const std::string& name, int64_t row, int64_t begin, int64_t end) const;

  struct Member {
    int64_t sequence, index, count;
  };
  /// The sequence that a list of offsets gives a token to.
  [[nodiscard]] Member member(const std::string& offsets, int64_t token) const;

 private:
  const Fields& fields_;
};

Slots reach_by_flash(const GroundTruth& truth, const Metadata& metadata, QueryId query, LayerType layer);

/// For full and windowed layers, which are all that the Triton backend has.
Slots reach_by_triton(const GroundTruth& truth, const Metadata& metadata, QueryId query, LayerType layer);

}  // namespace lockstep::audit
