// wgmma m64nNk16 on bf16 or fp16 with fp32 accumulators, for N = 64 and 128.
//
// Thread t of a warpgroup holds rows 16 * (t / 32) + t % 32 / 4 + {0, 8}. Accumulator 4n + 2h + e is column
// 8n + 2 * (t % 4) + e of its row h.
#pragma once

#include <cstdint>

#include "metadata/dtype.h"

namespace lockstep::gpu::ptx {

/// An operand in shared memory is made of panels. A panel has rows of 64 elements, is aligned to 1,024 bytes,
/// and keeps 16-byte chunk c of row r at chunk c ^ (r % 8).
inline constexpr int kPanelWidth = 64;
inline constexpr int kPanelRowBytes = 128;

__device__ __forceinline__ uint32_t swizzled(int row, int chunk) {
  return row * kPanelRowBytes + ((chunk ^ (row & 7)) << 4);
}

/// `panel + swizzled(row, chunk)` for cp.async. Given a sum with a uniform term and a cache policy,
/// ptxas 13.0 emits an illegal instruction, so the last operation here is no sum.
__device__ __forceinline__ uint32_t copy_target(uint32_t panel, int row, int chunk) {
  return (panel + row * kPanelRowBytes + (chunk << 4)) ^ (row & 7) << 4;
}

/// The half of a matrix descriptor that varies.
struct Descriptor {
  uint32_t low;

  /// `panel_bytes` matters only to a transposed operand that spans panels.
  __device__ __forceinline__ static Descriptor of(uint32_t address, int panel_bytes = 16) {
    return {(address & 0x3ffff) >> 4 | static_cast<uint32_t>(panel_bytes >> 4) << 16};
  }
  __device__ __forceinline__ Descriptor operator+(int bytes) const { return {low + (bytes >> 4)}; }
  /// With the 128-byte swizzle, and 1,024 bytes between groups of eight rows.
  [[nodiscard]] __device__ __forceinline__ uint64_t bits() const { return uint64_t{0x40000040} << 32 | low; }
};

/// Precedes the first wgmma after its registers were written.
__device__ __forceinline__ void wgmma_fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
__device__ __forceinline__ void wgmma_commit() {
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

template <int kPending>
__device__ __forceinline__ void wgmma_wait() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kPending) : "memory");
}

template <int kCount>
__device__ __forceinline__ void clear(float (&registers)[kCount]) {
#pragma unroll
  for (int i = 0; i < kCount; ++i) registers[i] = 0;
}

/// Keeps the compiler from moving accesses to these registers across a wgmma fence or wait.
template <int kCount>
__device__ __forceinline__ void pin(float (&registers)[kCount]) {
#pragma unroll
  for (int i = 0; i < kCount; ++i) asm volatile("" : "+f"(registers[i])::"memory");
}

template <int kCount>
__device__ __forceinline__ void pin(uint32_t (&registers)[kCount]) {
#pragma unroll
  for (int i = 0; i < kCount; ++i) asm volatile("" : "+r"(registers[i])::"memory");
}

// clang-format off
#define LOCKSTEP_D8(i) "+f"(d[i]), "+f"(d[(i) + 1]), "+f"(d[(i) + 2]), "+f"(d[(i) + 3]), \
                       "+f"(d[(i) + 4]), "+f"(d[(i) + 5]), "+f"(d[(i) + 6]), "+f"(d[(i) + 7])
#define LOCKSTEP_D32(i) LOCKSTEP_D8(i), LOCKSTEP_D8((i) + 8), LOCKSTEP_D8((i) + 16), LOCKSTEP_D8((i) + 24)
#define LOCKSTEP_FIRST32 "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, " \
                         "%16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
#define LOCKSTEP_NEXT32 ", %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, " \
                        "%48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
#define LOCKSTEP_WGMMA_AS(types, n64, n128, ...)                                                             \
  if constexpr (kN == 64) {                                                                                  \
    asm volatile("{\n.reg .pred add;\nsetp.ne.b32 add, %32, 0;\n"                                            \
                 "wgmma.mma_async.sync.aligned.m64n64k16.f32" types " {" LOCKSTEP_FIRST32 "}, " n64 ";\n}"   \
                 : LOCKSTEP_D32(0) : "r"(int{accumulate}), __VA_ARGS__);                                     \
  } else {                                                                                                   \
    asm volatile("{\n.reg .pred add;\nsetp.ne.b32 add, %64, 0;\n"                                            \
                 "wgmma.mma_async.sync.aligned.m64n128k16.f32" types " {" LOCKSTEP_FIRST32 LOCKSTEP_NEXT32   \
                 "}, " n128 ";\n}"                                                                           \
                 : LOCKSTEP_D32(0), LOCKSTEP_D32(32) : "r"(int{accumulate}), __VA_ARGS__);                   \
  }
#define LOCKSTEP_WGMMA(...)                                                                                  \
  static_assert(kN == 64 || kN == 128);                                                                      \
  if constexpr (kType == DType::bf16) {                                                                      \
    LOCKSTEP_WGMMA_AS(".bf16.bf16", __VA_ARGS__)                                                             \
  } else {                                                                                                   \
    LOCKSTEP_WGMMA_AS(".f16.f16", __VA_ARGS__)                                                               \
  }
// clang-format on

/// d = a b, plus d if `accumulate`. The rows of b's panel are its N columns, or its 16 terms if
/// `kTransposeB`.
template <DType kType, int kN, bool kTransposeB = false>
__device__ __forceinline__ void wgmma(float* d, Descriptor a, Descriptor b, bool accumulate) {
  LOCKSTEP_WGMMA("%33, %34, add, 1, 1, 0, %35", "%65, %66, add, 1, 1, 0, %67", "l"(a.bits()), "l"(b.bits()),
                 "n"(int{kTransposeB}))
}

/// Likewise with a in four registers: pairs laid out as the accumulators of 16 columns are.
template <DType kType, int kN, bool kTransposeB = false>
__device__ __forceinline__ void wgmma(float* d, const uint32_t* a, Descriptor b, bool accumulate) {
  LOCKSTEP_WGMMA("{%33, %34, %35, %36}, %37, add, 1, 1, %38", "{%65, %66, %67, %68}, %69, add, 1, 1, %70",
                 "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b.bits()), "n"(int{kTransposeB}))
}

#undef LOCKSTEP_WGMMA
#undef LOCKSTEP_WGMMA_AS
#undef LOCKSTEP_NEXT32
#undef LOCKSTEP_FIRST32
#undef LOCKSTEP_D32
#undef LOCKSTEP_D8

}  // namespace lockstep::gpu::ptx
