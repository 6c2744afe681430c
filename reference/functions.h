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

/// The pieces of tanh(y) take z = kTanhScale * y. That makes tanh_near's leading coefficient 1, and saves an
/// operation on every score.
inline constexpr float kTanhScale = 0x1.50d66ap-1F;

/// tanh_near serves below this magnitude of z, and tanh_far from it on.
inline constexpr float kTanhSwitch = 0.25F;

/// A minimax polynomial of degree 5, with its square completed.
LOCKSTEP_HD float tanh_near(float z) {
  const float t = fmaf(z, z, -0x1.2b4af6p-1F);
  return z * fmaf(t, t, 0x1.2da604p+0F);
}

/// A minimax polynomial for (1 - e) / (1 + e), with e = exp(-2|y|).
LOCKSTEP_HD float tanh_far(float z) {
  constexpr float kToExponent = -2 * kLog2E / kTanhScale;
  const float e = ex2(fabsf(z) * kToExponent);
  const float upper = fmaf(fmaf(0x1.f0676ep-2F, e, -0x1.4915dep+0F), e, 0x1.cdf55p+0F);
  const float series = fmaf(fmaf(fmaf(upper, e, -0x1.f8869p+0F), e, 0x1.ff766cp+0F), e, -0x1.fffc96p+0F);
  return copysignf(fmaf(series, e, 1.0F), z);
}

LOCKSTEP_HD float scaled_tanh(float z) { return fabsf(z) < kTanhSwitch ? tanh_near(z) : tanh_far(z); }

/// Within 7 millionths of its value.
LOCKSTEP_HD float tanh(float y) { return scaled_tanh(y * kTanhScale); }

}  // namespace exact
}  // namespace lockstep
