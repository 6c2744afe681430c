// Finds the mistake that explains a wrong result.
#pragma once

#include <string>

#include "tools/debug/verdict.h"

namespace lockstep::debug {

struct Cause {
  std::string name;
  int64_t misses = 0;  ///< Sampled rows that a kernel with this mistake would not give.
};

struct Diagnosis {
  int64_t sampled = 0;  ///< Rows, both wrong and right ones.
  int64_t wrong = 0;    ///< Those of them that are beyond the tolerance.
  double worst = 0;     ///< The largest error of any row, as a multiple of the expected one.
                        /// The mistakes that explain more rows than they spoil, the best first.
  std::vector<Cause> causes;

  /// One line that names the cause, or says that none was found.
  [[nodiscard]] std::string conclusion() const;
};

/// Recomputes a sample of the queries in float64 under each usual mistake, for a verdict with failures.
Diagnosis diagnose(const AttentionArgs& args, const AttentionResult& actual, const AttentionResult& reference,
                   const Verdict& found);

}  // namespace lockstep::debug
