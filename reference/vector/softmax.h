// One row's online softmax step, fold and finish, from vector instructions.
#pragma once

#include <array>
#include <functional>
#include <span>

#include "reference/arithmetic.h"

namespace lockstep::reference {

struct OpenSegment {
  float maximum = -INFINITY;
  std::array<float, kSumLanes> sums{};
};

/// Turns `dots`, of the keys from position `first` on, into weights rounded to `type`. `first` and the size
/// are multiples of 8 within the block. Rescales `output` and advances `state`.
void softmax_step(const Query& query, const ScoreRule& rule, DType type, int first, std::span<float> dots,
                  OpenSegment& state, std::span<float> output);

/// Applies a fold or a finish to each of a row's columns.
void fold_columns(Fold fold, std::span<float> folded, const float* segment);
void finish_columns(Finish finish, std::span<float> folded);

/// Calls `test` under each instruction set that this build and this processor share. Not thread-safe.
void for_each_instruction_set(const std::function<void(const char* name)>& test);

}  // namespace lockstep::reference
