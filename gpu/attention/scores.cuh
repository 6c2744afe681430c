// From a thread's dot products to its scores, and the largest of them.
#pragma once

#include "gpu/attention/rows.cuh"

namespace lockstep::gpu::attention {

/// Hopper compares three integers in one instruction, but only two floats. So scores are compared as bits.
enum class Extreme : uint8_t {
  signed_max,    ///< The largest, unless all are negative.
  unsigned_min,  ///< The largest, if all are negative.
  unsigned_max,  ///< The least, if any is negative.
};

/// In PTX, because a cast would make the compiler copy the accumulators.
template <Extreme kExtreme>
__device__ __forceinline__ float extreme_of(float a, float b, float c) {
#define LOCKSTEP_EXTREME(op)                                                                        \
  asm("{\n.reg .b32 a, b, c;\nmov.b32 a, %0;\nmov.b32 b, %1;\nmov.b32 c, %2;\n" op " a, a, b;\n" op \
      " a, a, c;\nmov.b32 %0, a;\n}"                                                                \
      : "+f"(a)                                                                                     \
      : "f"(b), "f"(c))
  if constexpr (kExtreme == Extreme::signed_max) LOCKSTEP_EXTREME("max.s32");
  if constexpr (kExtreme == Extreme::unsigned_min) LOCKSTEP_EXTREME("min.u32");
  if constexpr (kExtreme == Extreme::unsigned_max) LOCKSTEP_EXTREME("max.u32");
#undef LOCKSTEP_EXTREME
  return a;
}

/// Of elements [kFirst, kFirst + kCount) of row h, as a tree.
template <Extreme kExtreme, int kCount, int kFirst = 0>
__device__ __forceinline__ float extreme_in_row(const float* s, int h) {
  if constexpr (kCount == 1) {
    return s[accumulator_of(h, kFirst)];
  } else {
    constexpr int kPart = kCount > 27 ? 9 : kCount > 9 ? 3 : 1;
    constexpr int kSecond = kCount == 2 ? 0 : kPart;
    return extreme_of<kExtreme>(
        extreme_in_row<kExtreme, kPart, kFirst>(s, h),
        extreme_in_row<kExtreme, kPart, kFirst + kSecond>(s, h),
        extreme_in_row<kExtreme, kCount - kSecond - kPart, kFirst + kSecond + kPart>(s, h));
  }
}

/// exact::scaled_tanh, with a short way for a warp whose arguments are all small. More at once would spill.
__device__ __forceinline__ void tanh_of_16(float* y) {
  float size[4] = {};
#pragma unroll
  for (int i = 0; i < 16; ++i) size[i % 4] = fmaxf(size[i % 4], fabsf(y[i]));
  if (__all_sync(kAllLanes, fmaxf(fmaxf(size[0], size[1]), fmaxf(size[2], size[3])) < exact::kTanhSwitch)) {
#pragma unroll
    for (int i = 0; i < 16; ++i) y[i] = exact::tanh_near(y[i]);
  } else {
#pragma unroll
    for (int i = 0; i < 16; ++i) {
      const float near = exact::tanh_near(y[i]);
      const float far = exact::tanh_far(y[i]);
      y[i] = fabsf(y[i]) < exact::kTanhSwitch ? near : far;
    }
  }
}

/// ScoreRule::score, and the mask.
template <int kBlock>
__device__ __forceinline__ void to_scores(const AttentionProblem& p, const Rows& rows, const Step& step,
                                          const Seen<kBlock>& seen, float (&s)[kBlock / 2]) {
  if (rows.form != Form::plain) {
#pragma unroll
    for (int i = 0; i < kBlock / 2; ++i) s[i] *= rows.inner;
    if (p.softcap > 0) {
#pragma unroll
      for (int i = 0; i < kBlock / 2; i += 16) tanh_of_16(s + i);
    }
  }
  if (step.has(Step::masked)) seen.hide_others(s);
}

}  // namespace lockstep::gpu::attention
