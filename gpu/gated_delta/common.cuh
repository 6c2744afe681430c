// What all the gated delta kernels use: lanes, and loads whose type is known only at run time.
#pragma once

#include "gpu/gated_delta/launch.h"
#include "gpu/overlapped_launch.cuh"
#include "gpu/ptx/barrier.cuh"
#include "gpu/ptx/prefetch.cuh"
#include "gpu/ptx/warp.cuh"
#include "gpu/ptx/warp_matrix.cuh"
#include "reference/gated_delta/arithmetic.h"

namespace lockstep::gated_delta::kernels {

namespace ptx = gpu::ptx;
using gpu::kAllLanes;

inline constexpr int kWarp = 32;
inline constexpr int kWarpgroup = 128;

__device__ __forceinline__ int lane() { return static_cast<int>(threadIdx.x % kWarp); }

/// The warp's number within its block, in a form that the compiler knows to be the same in all lanes.
__device__ __forceinline__ int warp_number() { return gpu::uniform(static_cast<int>(threadIdx.x) / kWarp); }

// Fetching is apart from widening, so that a thread can have all its loads in flight before it needs one.

/// The bits of element `i` of `data`.
__device__ __forceinline__ uint32_t fetch_number(DType type, const void* data, int64_t i) {
  if (type == DType::f32) return static_cast<const uint32_t*>(data)[i];
  return static_cast<const uint16_t*>(data)[i];
}

__device__ __forceinline__ float widen_number(DType type, uint32_t bits) {
  if (type == DType::f16) return __half2float(__ushort_as_half(static_cast<uint16_t>(bits)));
  return __uint_as_float(type == DType::bf16 ? bits << 16 : bits);
}

/// Four consecutive numbers.
struct alignas(16) Quad {
  float at[4];
};

/// The bits of the four numbers from element `i` of `data` on.
__device__ __forceinline__ ptx::Block fetch_quad(DType type, const void* data, int64_t i) {
  if (type == DType::f32) return *reinterpret_cast<const ptx::Block*>(static_cast<const float*>(data) + i);
  const uint2 pairs = *reinterpret_cast<const uint2*>(static_cast<const uint16_t*>(data) + i);
  return {pairs.x, pairs.y};
}

__device__ __forceinline__ Quad widen_quad(DType type, const ptx::Block& bits) {
  Quad quad;
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const float narrow =
        type == DType::bf16 ? ptx::element<DType::bf16>(bits, i) : ptx::element<DType::f16>(bits, i);
    quad.at[i] = type == DType::f32 ? __uint_as_float(bits.pairs[i]) : narrow;
  }
  return quad;
}

}  // namespace lockstep::gated_delta::kernels
