// Plain loops over the shared arithmetic, which the compiler vectorises for each of Highway's targets.
#include "reference/vector/softmax.h"

#include <algorithm>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "reference/vector/softmax.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace lockstep::reference::HWY_NAMESPACE {
namespace {

void score_and_mask(const Query& query, const ScoreRule& rule, int first, float* x, int size) {
  if (rule.kind == ScoreRule::Kind::capped) {
#pragma omp simd
    for (int j = 0; j < size; ++j) x[j] = exact::scaled_tanh(x[j] * rule.inner);
  } else if (rule.kind == ScoreRule::Kind::scaled) {
    for (int j = 0; j < size; ++j) x[j] = rule.score(x[j]);
  }
  if (query.mask == nullptr && query.visible.begin <= first && first + size <= query.visible.end) return;
  for (int j = 0; j < size; ++j) {
    if (!query.sees(first + j)) x[j] = -INFINITY;
  }
}

float largest(const float* x, int size) {
  std::array<float, 8> tops;
  tops.fill(-INFINITY);
  for (int j = 0; j < size; j += 8) {
    for (int lane = 0; lane < 8; ++lane) tops[lane] = greater(tops[lane], x[j + lane]);
  }
  return *std::max_element(tops.begin(), tops.end());
}

/// round_to for weights: adding a power of two drops the low bits, with ties to even.
void round_weights(DType type, float* x, int size) {
  const Format format = format_of(type);
  const auto least = static_cast<uint32_t>(format.min_exponent + 127) << 23;
  const auto lift = static_cast<uint32_t>(23 - format.fraction_bits) << 23;
#pragma omp simd
  for (int j = 0; j < size; ++j) {
    const float shifter = float_of(greater(bits_of(x[j]) & kInfinityBits, least) + lift);
    x[j] = (x[j] + shifter) - shifter;
  }
}

HWY_FLATTEN void step(const Query& query, const ScoreRule& rule, DType type, int first, std::span<float> dots,
                      OpenSegment& state, std::span<float> output) {
  float* x = dots.data();
  const int size = static_cast<int>(dots.size());
  score_and_mask(query, rule, first, x, size);
  const float factor = rule.factor;
  const float maximum = next_maximum(largest(x, size) * factor, state.maximum);
  const float shrink = rescale(state.maximum, maximum);
  const float origin = origin_of(maximum);
  state.maximum = maximum;
#pragma omp simd
  for (int j = 0; j < size; ++j) x[j] = weight_of(x[j], factor, origin);

  std::array<float, kSumLanes> sums = state.sums;
  for (float& sum : sums) sum *= shrink;
  for (int j = 0; j < size; j += 8) {
    for (int next = 0; next < 8; ++next) sums[lane_of(next)] += x[j + next];
  }
  state.sums = sums;
  round_weights(type, x, size);
  if (shrink == 1) return;
  for (float& column : output) column *= shrink;
}

HWY_FLATTEN void fold_row(Fold fold, std::span<float> folded, const float* segment) {
  for (size_t d = 0; d < folded.size(); ++d) folded[d] = fold(folded[d], segment[d]);
}

HWY_FLATTEN void finish_output(Finish finish, std::span<float> folded) {
  for (float& column : folded) column = finish(column);
}

}  // namespace
}  // namespace lockstep::reference::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lockstep::reference {

HWY_EXPORT(step);
HWY_EXPORT(fold_row);
HWY_EXPORT(finish_output);

void softmax_step(const Query& query, const ScoreRule& rule, DType type, int first, std::span<float> dots,
                  OpenSegment& state, std::span<float> output) {
  HWY_DYNAMIC_DISPATCH(step)(query, rule, type, first, dots, state, output);
}

void fold_columns(Fold fold, std::span<float> folded, const float* segment) {
  HWY_DYNAMIC_DISPATCH(fold_row)(fold, folded, segment);
}

void finish_columns(Finish finish, std::span<float> folded) {
  HWY_DYNAMIC_DISPATCH(finish_output)(finish, folded);
}

void for_each_instruction_set(const std::function<void(const char* name)>& test) {
  struct Restore {
    ~Restore() { hwy::SetSupportedTargetsForTest(0); }
  } const restore;
  for (const int64_t target : hwy::SupportedAndGeneratedTargets()) {
    hwy::SetSupportedTargetsForTest(target);
    test(hwy::TargetName(target));
  }
}

}  // namespace lockstep::reference
#endif
