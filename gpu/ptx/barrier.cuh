// Barriers, fences and register budgets. Shared-memory addresses are 32-bit, from shared_address.
#pragma once

#include <cstdint>

namespace lockstep::gpu::ptx {

__device__ __forceinline__ uint32_t shared_address(const void* pointer) {
  return static_cast<uint32_t>(__cvta_generic_to_shared(pointer));
}

/// True in one lane of a converged warp.
__device__ __forceinline__ bool elect_one() {
  uint32_t elected;
  asm volatile("{\n.reg .pred one;\nelect.sync _|one, 0xffffffff;\nselp.u32 %0, 1, 0, one;\n}"
               : "=r"(elected));
  return elected != 0;
}

/// One lane arrives for its warp, after __syncwarp. compute-sanitizer's racecheck cannot follow that, and
/// would report every access of the other lanes. So in a build for it, they arrive too.
#ifdef LOCKSTEP_RACECHECK
inline constexpr bool kAllLanesArrive = true;
#else
inline constexpr bool kAllLanesArrive = false;
#endif

/// An mbarrier in shared memory.
struct Barrier {
  uint64_t state;

  __device__ __forceinline__ void init(int arrivals) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(shared_address(this)), "r"(arrivals)
                 : "memory");
  }
  __device__ __forceinline__ void init_for_warps(int warps) { init(kAllLanesArrive ? 32 * warps : warps); }
  __device__ __forceinline__ void arrive() {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(shared_address(this)) : "memory");
  }
  /// For the other lanes, where an elected one arrives for the warp.
  __device__ __forceinline__ void stand_by() {
    if constexpr (kAllLanesArrive) arrive();
  }
  /// Arrives, and makes the phase wait for `bytes` of bulk copies too.
  __device__ __forceinline__ void arrive_expecting(int bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(shared_address(this)),
                 "r"(bytes)
                 : "memory");
  }
  /// Arrives once this thread's cp.async copies so far have landed.
  __device__ __forceinline__ void arrive_after_copies() {
    asm volatile("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];" ::"r"(shared_address(this))
                 : "memory");
  }
  /// Makes the phase wait for this thread's cp.async copies so far. It does not count as an arrival.
  __device__ __forceinline__ void expect_copies() {
    asm volatile("cp.async.mbarrier.arrive.shared::cta.b64 [%0];" ::"r"(shared_address(this)) : "memory");
  }
  /// Waits until the latest phase of this parity is complete. On a new barrier, parity 1 does not wait.
  __device__ __forceinline__ void wait(int parity) {
    asm volatile(
        "{\n.reg .pred done;\n"
        "again: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;\n"
        "@!done bra again;\n}" ::"r"(shared_address(this)),
        "r"(parity)
        : "memory");
  }
  /// Likewise for a long wait. It sleeps instead of asking again and again, which saves issue slots.
  __device__ __forceinline__ void sleep_until(int parity) {
    asm volatile(
        "{\n.reg .pred done;\n"
        "again: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1, 1000000;\n"
        "@!done bra again;\n}" ::"r"(shared_address(this)),
        "r"(parity)
        : "memory");
  }
};

/// A named barrier. Number 0 is __syncthreads's.
template <int kThreads>
__device__ __forceinline__ void named_sync(int number) {
  asm volatile("bar.sync %0, %1;" ::"r"(number), "n"(kThreads) : "memory");
}

template <int kThreads>
__device__ __forceinline__ void named_arrive(int number) {
  asm volatile("bar.arrive %0, %1;" ::"r"(number), "n"(kThreads) : "memory");
}

/// Like named_sync. Returns whether any thread's `condition` holds.
template <int kThreads>
__device__ __forceinline__ bool named_any(int number, bool condition) {
  uint32_t any;
  asm volatile(
      "{\n.reg .pred own, any;\nsetp.ne.u32 own, %1, 0;\nbar.red.or.pred any, %2, %3, own;\n"
      "selp.u32 %0, 1, 0, any;\n}"
      : "=r"(any)
      : "r"(static_cast<int>(condition)), "r"(number), "n"(kThreads)
      : "memory");
  return any != 0;
}

/// Orders ordinary shared-memory accesses before those of the tensor cores and the copy engine.
__device__ __forceinline__ void fence_async_proxy() {
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

template <int kRegisters>
__device__ __forceinline__ void raise_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kRegisters));
}

template <int kRegisters>
__device__ __forceinline__ void lower_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kRegisters));
}

/// With programmatic dependent launch: waits until the previous kernel has ended and its writes are visible.
__device__ __forceinline__ void wait_for_previous_kernel() {
  asm volatile("griddepcontrol.wait;" ::: "memory");
}

/// Lets the next kernel start and run up to its own wait.
__device__ __forceinline__ void release_next_kernel() { asm volatile("griddepcontrol.launch_dependents;"); }

}  // namespace lockstep::gpu::ptx
