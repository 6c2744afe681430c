// Matrix instructions of one warp, on 16 x 16 blocks of 16-bit numbers.
//
// Lane l holds row l / 4 and columns 2 * (l % 4) + {0, 1} of each 8 x 8 quarter. The quarters are in the
// order top left, bottom left, top right, bottom right, and so are the pairs among a block's eight
// accumulators.
#pragma once

#include "gpu/ptx/convert.cuh"

namespace lockstep::gpu::ptx {

struct alignas(16) Block {
  uint32_t pairs[4];
};

/// Rounds eight accumulators.
template <DType kType>
__device__ __forceinline__ Block narrow_block(const float* values) {
  return {narrow_pair<kType>(values[0], values[1]), narrow_pair<kType>(values[2], values[3]),
          narrow_pair<kType>(values[4], values[5]), narrow_pair<kType>(values[6], values[7])};
}

/// The value of the element that accumulator `i` would hold.
template <DType kType>
__device__ __forceinline__ float element(const Block& block, int i) {
  const uint32_t pair = block.pairs[i / 2];
  if constexpr (kType == DType::bf16) return __uint_as_float(i % 2 == 0 ? pair << 16 : pair & 0xffff0000);
  return __half2float(__ushort_as_half(static_cast<uint16_t>(i % 2 == 0 ? pair : pair >> 16)));
}

/// d += a b^T, on fp16.
__device__ __forceinline__ void multiply_by_transpose(float (&d)[8], const Block& a, const Block& b) {
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    float* c = d + 4 * half;
    asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, "
        "{%0, %1, %2, %3};"
        : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
        : "r"(a.pairs[0]), "r"(a.pairs[1]), "r"(a.pairs[2]), "r"(a.pairs[3]), "r"(b.pairs[half]),
          "r"(b.pairs[half + 2]));
  }
}

/// Of one quarter.
__device__ __forceinline__ uint32_t transpose(uint32_t pair) {
  asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(pair));
  return pair;
}

__device__ __forceinline__ Block transpose(const Block& block) {
  return {transpose(block.pairs[0]), transpose(block.pairs[2]), transpose(block.pairs[1]),
          transpose(block.pairs[3])};
}

// Lane l gives the shared-memory address of row l % 8 of quarter l / 8. kTransposed turns each quarter over.

template <bool kTransposed>
__device__ __forceinline__ Block load_block(uint32_t row) {
  Block b;
  if constexpr (kTransposed) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(b.pairs[0]), "=r"(b.pairs[1]), "=r"(b.pairs[2]), "=r"(b.pairs[3])
                 : "r"(row)
                 : "memory");
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(b.pairs[0]), "=r"(b.pairs[1]), "=r"(b.pairs[2]), "=r"(b.pairs[3])
                 : "r"(row)
                 : "memory");
  }
  return b;
}

template <bool kTransposed>
__device__ __forceinline__ void store_block(uint32_t row, const Block& b) {
  if constexpr (kTransposed) {
    asm volatile("stmatrix.sync.aligned.m8n8.x4.trans.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(row),
                 "r"(b.pairs[0]), "r"(b.pairs[1]), "r"(b.pairs[2]), "r"(b.pairs[3])
                 : "memory");
  } else {
    asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(row),
                 "r"(b.pairs[0]), "r"(b.pairs[1]), "r"(b.pairs[2]), "r"(b.pairs[3])
                 : "memory");
  }
}

}  // namespace lockstep::gpu::ptx
