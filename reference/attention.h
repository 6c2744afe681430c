// Exact attention on the CPU. The problem is in host memory and has passed check_values.
#pragma once

#include <span>
#include <vector>

#include "metadata/attention/keys.h"
#include "reference/arithmetic.h"

namespace lockstep::reference {

/// The definition: one row at a time, on one thread.
void attend_scalar(const AttentionProblem& p);

/// The same bits, from vector instructions on OpenMP's threads.
void attend_vector(const AttentionProblem& p);

/// Sees a row's intermediate values. Ranges are of positions, and outputs are not normalised.
class RowObserver {
 public:
  virtual ~RowObserver() = default;
  /// The open segment's state after a block. `dots` and `weights` have an entry for each of its positions.
  virtual void block(Range keys, std::span<const float> dots, std::span<const float> weights,
                     Normaliser state, std::span<const float> output) = 0;
  /// The folded state after a segment.
  virtual void segment(Range keys, Normaliser state, std::span<const float> output) = 0;
};

struct RowResult {
  std::vector<float> output;  ///< Before the rounding to the output's type.
  float lse = 0;
};

/// Query `i` of a sequence, for one head. It does not touch the problem's output.
RowResult attend_row(const AttentionProblem& p, const Sequence& s, int i, int head,
                     RowObserver* observer = nullptr);

/// Rounds a row into the problem's output.
void store_row(const AttentionProblem& p, const Sequence& s, int i, int head, std::span<const float> output,
               float lse);

}  // namespace lockstep::reference
