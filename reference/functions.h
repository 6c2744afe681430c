// ex2, log and tanh with the same bits on host and device.
#pragma once

#include <cmath>

#include "reference/formats.h"
#include "reference/hopper/ex2.h"

namespace lockstep {

inline constexpr float kLog2E = 1.44269504088896341F;
inline constexpr float kLn2 = 0.693147180559945309F;

namespace exact {

LOCKSTEP_HD float ex2(float x) {
#ifdef __CUDA_ARCH__
  float y;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(y) : "f"(x));
  return y;
#else
  return hopper::ex2(x);
#endif
}

/// The natural logarithm of a positive normal number, within a millionth. Infinity and NaN pass through.
LOCKSTEP_HD float log(float x) {
  if (!(x < INFINITY)) return x;
  // x = 2^exponent * m with m in [sqrt(1/2), sqrt(2)), and log m = 2 atanh z.
  const int exponent = static_cast<int32_t>(bits_of(x) - 0x3f3504f3) >> 23;
  const float m = float_of(bits_of(x) - (static_cast<uint32_t>(exponent) << 23));
  const float z = (m - 1) / (m + 1);
  const float u = z * z;
  const float series = fmaf(fmaf(fmaf(2.0F / 9, u, 2.0F / 7), u, 2.0F / 5), u, 2.0F / 3);
  return fmaf(static_cast<float>(exponent), kLn2, fmaf(z * u, series, 2 * z));
}

/// tanh takes tanh_near below this magnitude and tanh_far from it on.
inline constexpr float kTanhSwitch = 0.625F;

/// A minimax polynomial: coefficients of y^3, y^5, y^7 and y^9.
inline constexpr float kTanh3 = -0x1.5552d2p-2F, kTanh5 = 0x1.108ffep-3F;
inline constexpr float kTanh7 = -0x1.a9c05ep-5F, kTanh9 = 0x1.f2f474p-7F;

LOCKSTEP_HD float tanh_near(float y) {
  const float u = y * y;
  return y * fmaf(fmaf(fmaf(fmaf(kTanh9, u, kTanh7), u, kTanh5), u, kTanh3), u, 1.0F);
}

/// A minimax polynomial for (1 - e) / (1 + e) with e = exp(-2|y|): coefficients of e to e^5.
inline constexpr float kTanhFar1 = -0x1.fffd52p+0F, kTanhFar2 = 0x1.ff7504p+0F, kTanhFar3 = -0x1.f6b91cp+0F;
inline constexpr float kTanhFar4 = 0x1.b87fc2p+0F, kTanhFar5 = -0x1.dfdc8ep-1F;

LOCKSTEP_HD float tanh_far(float y) {
  const float e = ex2(fabsf(y) * (-2 * kLog2E));
  const float series =
      fmaf(fmaf(fmaf(fmaf(kTanhFar5, e, kTanhFar4), e, kTanhFar3), e, kTanhFar2), e, kTanhFar1);
  return copysignf(fmaf(series, e, 1.0F), y);
}

LOCKSTEP_HD float tanh(float y) { return fabsf(y) < kTanhSwitch ? tanh_near(y) : tanh_far(y); }

}  // namespace exact
}  // namespace lockstep
