// wgmma m64nNk16 for N = 8, 16 and 32, laid out as in wgmma.cuh.
#pragma once

#include "gpu/ptx/wgmma.cuh"

namespace lockstep::gpu::ptx {

// clang-format off
#define LOCKSTEP_D4(i) "+f"(d[i]), "+f"(d[(i) + 1]), "+f"(d[(i) + 2]), "+f"(d[(i) + 3])
#define LOCKSTEP_WGMMA_AS(types, n8, n16, n32, ...)                                                          \
  if constexpr (kN == 8) {                                                                                   \
    asm volatile("{\n.reg .pred add;\nsetp.ne.b32 add, %4, 0;\n"                                             \
                 "wgmma.mma_async.sync.aligned.m64n8k16.f32" types " {%0, %1, %2, %3}, " n8 ";\n}"           \
                 : LOCKSTEP_D4(0) : "r"(int{accumulate}), __VA_ARGS__);                                      \
  } else if constexpr (kN == 16) {                                                                           \
    asm volatile("{\n.reg .pred add;\nsetp.ne.b32 add, %8, 0;\n"                                             \
                 "wgmma.mma_async.sync.aligned.m64n16k16.f32" types " {%0, %1, %2, %3, %4, %5, %6, %7}, "    \
                 n16 ";\n}" : LOCKSTEP_D4(0), LOCKSTEP_D4(4) : "r"(int{accumulate}), __VA_ARGS__);           \
  } else {                                                                                                   \
    asm volatile("{\n.reg .pred add;\nsetp.ne.b32 add, %16, 0;\n"                                            \
                 "wgmma.mma_async.sync.aligned.m64n32k16.f32" types " {%0, %1, %2, %3, %4, %5, %6, %7, %8, " \
                 "%9, %10, %11, %12, %13, %14, %15}, " n32 ";\n}"                                            \
                 : LOCKSTEP_D4(0), LOCKSTEP_D4(4), LOCKSTEP_D4(8), LOCKSTEP_D4(12)                           \
                 : "r"(int{accumulate}), __VA_ARGS__);                                                       \
  }
#define LOCKSTEP_WGMMA(...)                                                                                  \
  static_assert(kN == 8 || kN == 16 || kN == 32);                                                            \
  if constexpr (kType == DType::bf16) {                                                                      \
    LOCKSTEP_WGMMA_AS(".bf16.bf16", __VA_ARGS__)                                                             \
  } else {                                                                                                   \
    LOCKSTEP_WGMMA_AS(".f16.f16", __VA_ARGS__)                                                               \
  }
// clang-format on

/// d = a b, plus d if `accumulate`. The rows of a's panel are its 64 rows, or its 16 terms if `kTransposeA`.
template <DType kType, int kN, bool kTransposeA>
__device__ __forceinline__ void narrow_wgmma(float* d, Descriptor a, Descriptor b, bool accumulate) {
  LOCKSTEP_WGMMA("%5, %6, add, 1, 1, %7, 0", "%9, %10, add, 1, 1, %11, 0", "%17, %18, add, 1, 1, %19, 0",
                 "l"(a.bits()), "l"(b.bits()), "n"(int{kTransposeA}))
}

/// Likewise with a in four registers.
template <DType kType, int kN>
__device__ __forceinline__ void narrow_wgmma(float* d, const uint32_t* a, Descriptor b, bool accumulate) {
  LOCKSTEP_WGMMA("{%5, %6, %7, %8}, %9, add, 1, 1, 0", "{%9, %10, %11, %12}, %13, add, 1, 1, 0",
                 "{%17, %18, %19, %20}, %21, add, 1, 1, 0", "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]),
                 "l"(b.bits()))
}

#undef LOCKSTEP_WGMMA
#undef LOCKSTEP_WGMMA_AS
#undef LOCKSTEP_D4

}  // namespace lockstep::gpu::ptx
