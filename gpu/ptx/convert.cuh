// Conversions of pairs of numbers. The first of a pair is in the low bits.
#pragma once

#include <cuda_fp16.h>

#include "metadata/dtype.h"

namespace lockstep::gpu::ptx {

/// Rounds to nearest, to bf16 or fp16.
template <DType kType>
__device__ __forceinline__ uint32_t narrow_pair(float first, float second) {
  uint32_t pair;
  if constexpr (kType == DType::bf16) {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(second), "f"(first));
  } else {
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(second), "f"(first));
  }
  return pair;
}

/// Widens two e4m3 numbers exactly, to bf16 or fp16.
template <DType kType>
__device__ __forceinline__ uint32_t widen_e4m3_pair(uint16_t pair) {
  uint32_t halves;
  asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(halves) : "h"(pair));
  if constexpr (kType == DType::f16) return halves;
  const float first = __half2float(__ushort_as_half(static_cast<uint16_t>(halves)));
  const float second = __half2float(__ushort_as_half(static_cast<uint16_t>(halves >> 16)));
  return __byte_perm(__float_as_uint(first), __float_as_uint(second), 0x7632);
}

template <DType kType>
__device__ __forceinline__ uint4 widen_e4m3_eight(uint32_t first, uint32_t second) {
  return {widen_e4m3_pair<kType>(first), widen_e4m3_pair<kType>(first >> 16), widen_e4m3_pair<kType>(second),
          widen_e4m3_pair<kType>(second >> 16)};
}

}  // namespace lockstep::gpu::ptx
