// Copies to and from shared memory.
#pragma once

#include "gpu/ptx/barrier.cuh"

namespace lockstep::gpu::ptx {

/// An asynchronous copy of 16 bytes. Unless `valid`, it writes zeros and reads nothing.
__device__ __forceinline__ void copy_16(uint32_t to, const void* from, bool valid) {
  asm volatile(
      "{\n.reg .pred skip;\nsetp.eq.u32 skip, %2, 0;\ncp.async.cg.shared.global [%0], [%1], 16, skip;\n}" ::
          "r"(to),
      "l"(from), "r"(static_cast<int>(valid))
      : "memory");
}

/// base + index * stride as one instruction, which the compiler would take apart.
__device__ __forceinline__ const char* indexed(const char* base, uint32_t index, uint32_t stride) {
  const char* address;
  asm("mad.wide.u32 %0, %1, %2, %3;" : "=l"(address) : "r"(index), "r"(stride), "l"(base));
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
                                         Barrier& landed) {
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%2, %3, %4, "
      "%5}], "
      "[%6];" ::"r"(to),
      "l"(map), "r"(x), "r"(y), "r"(z), "r"(w), "r"(shared_address(&landed))
      : "memory");
}

__device__ __forceinline__ void prefetch(const void* from) {
  asm volatile("prefetch.global.L1 [%0];" ::"l"(from));
}

__device__ __forceinline__ void prefetch_tensor_map(const void* map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(map) : "memory");
}

__device__ __forceinline__ uint4 load_shared_16(uint32_t from) {
  uint4 v;
  asm volatile("ld.shared.v4.b32 {%0, %1, %2, %3}, [%4];"
               : "=r"(v.x), "=r"(v.y), "=r"(v.z), "=r"(v.w)
               : "r"(from)
               : "memory");
  return v;
}

/// ldmatrix: a 16 x 16 operand into four registers. Lane l gives the address of row l % 16, half l / 16.
__device__ __forceinline__ void load_fragment(uint32_t* to, uint32_t from) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
               : "r"(from)
               : "memory");
}

__device__ __forceinline__ void store_shared_16(uint32_t to, uint4 v) {
  asm volatile("st.shared.v4.b32 [%0], {%1, %2, %3, %4};" ::"r"(to), "r"(v.x), "r"(v.y), "r"(v.z), "r"(v.w)
               : "memory");
}

}  // namespace lockstep::gpu::ptx
