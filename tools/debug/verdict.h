// How far each row of an attention result is from the right one.
#pragma once

#include <span>

#include "tools/debug/visible_keys.h"
#include "tools/io/attention/rows.h"

namespace lockstep::debug {

/// Suits kernels that accumulate in fp32 and round the weights and the output to 16 bits.
inline constexpr double kUsualTolerance = 4;

struct RowError {
  double out = 0, lse = 0;

  [[nodiscard]] double larger() const { return std::max(out, lse); }
};

struct Verdict {
  /// With 0, errors are ULPs. Otherwise they are multiples of the error that rounding should cause.
  double tolerance = 0;
  int heads = 1;
  std::vector<RowError> rows;  ///< By token, then head.

  [[nodiscard]] bool fails(int64_t row) const { return rows[row].larger() > tolerance; }
  [[nodiscard]] bool token_fails(int64_t token) const;
  [[nodiscard]] int64_t failures() const;
  /// For a verdict with failures.
  [[nodiscard]] int64_t first() const;
  [[nodiscard]] int64_t worst() const;
};

/// Gives `result` the shapes of `model`. It refuses one that cannot hold the same rows.
AttentionResult shaped_like(const AttentionResult& result, const ResultLayout& model);

/// Compares the bits of the first `tokens` queries. An LSE counts if both sides have one.
Verdict compare_rows(const AttentionResult& actual, const AttentionResult& expected, int64_t tokens);

/// Judges `actual` by the float64 oracle, or by the bits of `reference` if `tolerance` is 0.
Verdict judge(const AttentionArgs& args, const AttentionResult& actual, const AttentionResult& reference,
              double tolerance);

/// A row's right values.
struct ExactRow {
  std::span<const double> out;
  double lse = 0;
};

ExactRow row_of(const reference::OracleResult& result, int64_t row);

/// The Euclidean distance of a row's output, and the distance of its LSE.
RowError distance(const io::ResultRows& rows, int64_t row, const ExactRow& exact);

/// `distance`, as a multiple of a rounding of `exact` or of the reference's own error, whichever is larger.
RowError relative_error(const AttentionProblem& p, const RowError& distance, const ExactRow& exact,
                        const RowError& reference_error);

}  // namespace lockstep::debug
