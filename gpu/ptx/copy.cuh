// Copies to and from shared memory.
#pragma once

#include "gpu/ptx/barrier.cuh"
#include "gpu/ptx/cache_policy.h"

namespace lockstep::gpu::ptx {

/// An asynchronous copy of 16 bytes. Unless `valid`, it writes zeros and reads nothing.
__device__ __forceinline__ void copy_16(uint32_t to, const void* from, bool valid) {
  asm volatile(
      "{\n.reg .pred skip;\nsetp.eq.u32 skip, %2, 0;\ncp.async.cg.shared.global [%0], [%1], 16, skip;\n}" ::
          "r"(to),
      "l"(from), "r"(static_cast<int>(valid))
      : "memory");
}

__device__ __forceinline__ void copy_16(uint32_t to, const void* from, bool valid, CachePolicy policy) {
  asm volatile(
      "{\n.reg .pred skip;\nsetp.eq.u32 skip, %2, 0;\n"
      "cp.async.cg.shared.global.L2::cache_hint [%0], [%1], 16, skip, %3;\n}" ::"r"(to),
      "l"(from), "r"(static_cast<int>(valid)), "l"(static_cast<uint64_t>(policy))
      : "memory");
}

/// base + index * stride as one instruction, which the compiler would take apart.
__device__ __forceinline__ const char* indexed(const char* base, uint32_t index, uint32_t stride) {
  const char* address;
  asm("{\n.reg .u32 low, high;\nmov.b64 {low, high}, %3;\nmad.lo.cc.u32 low, %1, %2, low;\n"
      "madc.hi.u32 high, %1, %2, high;\nmov.b64 %0, {low, high};\n}"
      : "=l"(address)
      : "r"(index), "r"(stride), "l"(base));
  return address;
}

__device__ __forceinline__ void copy_8(uint32_t to, const void* from, bool valid) {
  asm volatile("cp.async.ca.shared.global [%0], [%1], 8, %2;" ::"r"(to), "l"(from), "r"(valid ? 8 : 0)
               : "memory");
}

/// Closes a group of this thread's copies.
__device__ __forceinline__ void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

/// Waits until at most `kPending` groups are unfinished.
template <int kPending>
__device__ __forceinline__ void wait_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
}

/// Has the copy engine fetch one box of a four-dimensional tensor map. Coordinates are innermost first.
__device__ __forceinline__ void copy_box(uint32_t to, const void* map, int x, int y, int z, int w,
                                         Barrier& landed, CachePolicy policy) {
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint "
      "[%0], [%1, {%2, %3, %4, %5}], [%6], %7;" ::"r"(to),
      "l"(map), "r"(x), "r"(y), "r"(z), "r"(w), "r"(shared_address(&landed)),
      "l"(static_cast<uint64_t>(policy))
      : "memory");
}

__device__ __forceinline__ void prefetch(const void* from) {
  asm volatile("prefetch.global.L1 [%0];" ::"l"(from));
}

__device__ __forceinline__ void prefetch_tensor_map(const void* map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(map) : "memory");
}

__device__ __forceinline__ float4 load_global_16(const float4* from, CachePolicy policy) {
  float4 v;
  asm volatile("ld.global.L1::no_allocate.L2::cache_hint.v4.f32 {%0, %1, %2, %3}, [%4], %5;"
               : "=f"(v.x), "=f"(v.y), "=f"(v.z), "=f"(v.w)
               : "l"(from), "l"(static_cast<uint64_t>(policy))
               : "memory");
  return v;
}

__device__ __forceinline__ void store_global_16(float4* to, float4 v, CachePolicy policy) {
  asm volatile("st.global.L1::no_allocate.L2::cache_hint.v4.f32 [%0], {%1, %2, %3, %4}, %5;" ::"l"(to),
               "f"(v.x), "f"(v.y), "f"(v.z), "f"(v.w), "l"(static_cast<uint64_t>(policy))
               : "memory");
}

__device__ __forceinline__ void store_global_16(void* to, uint4 v) {
  asm volatile("st.global.v4.b32 [%0], {%1, %2, %3, %4};" ::"l"(to), "r"(v.x), "r"(v.y), "r"(v.z), "r"(v.w));
}

__device__ __forceinline__ uint4 load_shared_16(uint32_t from) {
  uint4 v;
  asm volatile("ld.shared.v4.b32 {%0, %1, %2, %3}, [%4];"
               : "=r"(v.x), "=r"(v.y), "=r"(v.z), "=r"(v.w)
               : "r"(from)
               : "memory");
  return v;
}

__device__ __forceinline__ void store_shared_16(uint32_t to, uint4 v) {
  asm volatile("st.shared.v4.b32 [%0], {%1, %2, %3, %4};" ::"r"(to), "r"(v.x), "r"(v.y), "r"(v.z), "r"(v.w)
               : "memory");
}

}  // namespace lockstep::gpu::ptx
