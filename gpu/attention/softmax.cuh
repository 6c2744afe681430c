// Online softmax on a thread's share of a block of scores: two rows, and a quarter of each row's keys.
#pragma once

#include "gpu/attention/scores.cuh"
#include "gpu/ptx/convert.cuh"

namespace lockstep::gpu::attention {

template <int kBlock>
class Softmax {
 public:
  static constexpr int kPerRow = kBlock / 4;
  using Scores = float[2 * kPerRow];
  using Weights = uint32_t[kPerRow];

  /// The open segment. Each thread has its lane's part of the sum.
  Normaliser open[2];
  /// What the latest block asks of the output, if it `raised` the maximum of any of the warp's rows: to fold
  /// it as the segment `closed` of the lane's own row if it closed one, or else to scale it by `shrink`.
  Normaliser closed;
  float shrink[2];
  bool raised;

  /// The open segment of the lane's own row. A thread's keys are exactly one lane's of sum_of_lanes.
  [[nodiscard]] __device__ __forceinline__ Normaliser own_segment() const {
    const bool odd = fresh_thread() % 2 != 0;
    const float pair =
        (odd ? open[1].sum : open[0].sum) + __shfl_xor_sync(kAllLanes, odd ? open[0].sum : open[1].sum, 1);
    return {odd ? open[1].maximum : open[0].maximum, pair + __shfl_xor_sync(kAllLanes, pair, 2)};
  }

  /// Finds the thread's largest scores. Returns false only if the warp's maxima can stay as they are.
  __device__ __forceinline__ bool measure(const Rows& rows, const Scores& s) {
    bool unusual = false;
#pragma unroll
    for (int h = 0; h < 2; ++h) {
      top_[h] = extreme_in_row<Extreme::signed_max, kPerRow>(s, h);
      unusual |= may_raise(rows, h, fmaxf(top_[h], 0));
    }
    return __any_sync(kAllLanes, unusual);
  }

  /// Likewise from dot products under a soft cap, and false only if tanh_near serves them all too.
  __device__ __forceinline__ bool measure_for_cap(const Rows& rows, const Scores& dots) const {
    constexpr float kRoundings = 1 + 0x1p-19F;  // But for them, tanh_near rises.
    bool unusual = false;
#pragma unroll
    for (int h = 0; h < 2; ++h) {
      const float most = fmaxf(extreme_in_row<Extreme::signed_max, kPerRow>(dots, h), 0) * rows.inner;
      const float least = extreme_in_row<Extreme::unsigned_max, kPerRow>(dots, h) * rows.inner;
      unusual |= !(most < exact::kTanhSwitch) | !(fabsf(least) < exact::kTanhSwitch) |
                 may_raise(rows, h, exact::tanh_near(most) * kRoundings);
    }
    return __any_sync(kAllLanes, unusual);
  }

  /// Raises the maxima to the measured scores. Returns the factors for `exponentiate`.
  __device__ __forceinline__ Factors raise(const Rows& rows, const Step& step, Scores& s) {
    if (__any_sync(kAllLanes, static_cast<int>(bits_of(top_[0]) | bits_of(top_[1])) < 0)) {
#pragma unroll
      for (int h = 0; h < 2; ++h)
        top_[h] = fmaxf(top_[h], extreme_in_row<Extreme::unsigned_min, kPerRow>(s, h));
    }
    float top[2];
#pragma unroll
    for (int h = 0; h < 2; ++h)
      top[h] = across_row(top_[h] * rows.factor[h], [](float a, float b) { return fmaxf(a, b); });
    const bool opens = step.has(Step::opens_segment);
    closed = own_segment();
    bool large = false;
    bool moved = opens;
#pragma unroll
    for (int h = 0; h < 2; ++h) {
      const Normaliser before = opens ? Normaliser{} : open[h];
      const float maximum = next_maximum(top[h], before.maximum);
      moved |= maximum != before.maximum;
      shrink[h] = rescale(before.maximum, maximum);
      open[h] = {maximum, before.sum * shrink[h]};
      origin_[h] = origin_of(maximum);
      large |= is_large(origin_[h]);
    }
    raised = __any_sync(kAllLanes, moved);
    Factors factors = rows.factor;
    if (!__any_sync(kAllLanes, large)) return factors;
#pragma unroll
    for (int h = 0; h < 2; ++h) {  // weight_of's rare case, moved out of exponentiate.
      const float early = is_large(origin_[h]) ? factors[h] : 1.0F;
      factors[h] = is_large(origin_[h]) ? 1.0F : factors[h];
#pragma unroll
      for (int i = 0; i < kPerRow; ++i) s[accumulator_of(h, i)] *= early;
    }
    return factors;
  }

  /// Turns scores into unrounded weights. If `kCapped` they are dot products that passed measure_for_cap.
  template <bool kCapped>
  __device__ __forceinline__ void exponentiate(const Rows& rows, const Factors& factors, Scores& s) {
#pragma unroll
    for (int i = 0; i < kPerRow; ++i) {
#pragma unroll
      for (int h = 0; h < 2; ++h) {
        float& score = s[accumulator_of(h, i)];
        if constexpr (kCapped) score = exact::tanh_near(score * rows.inner);
        score = exact::ex2(fmaf(score, factors[h], -origin_[h]));
        open[h].sum += score;
      }
    }
  }

  template <DType kType>
  __device__ __forceinline__ static void round(const Scores& s, Weights& weights) {
#pragma unroll
    for (int i = 0; i < kPerRow; ++i) weights[i] = ptx::narrow_pair<kType>(s[2 * i], s[2 * i + 1]);
  }

 private:
  [[nodiscard]] __device__ __forceinline__ bool may_raise(const Rows& rows, int h, float bound) const {
    return raises(bound * rows.factor[h], open[h].maximum) | is_large(origin_[h]);
  }

  float origin_[2] = {0, 0};
  float top_[2];
};

}  // namespace lockstep::gpu::attention
