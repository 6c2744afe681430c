// How the check of a call's values reaches the kernels that write, and the host.
#pragma once

#include "gpu/gated_delta/common.cuh"

namespace lockstep::gated_delta::kernels {

/// Each block of a check has an entry, which it always sets, so nothing needs clearing between calls.
struct Verdict {
  int blocks = 0;
  Fault* entries = nullptr;
  volatile Fault* host_entries = nullptr;  ///< If the host waits.
  unsigned long long* deferred = nullptr;  ///< If it does not.

  __device__ __forceinline__ void report(int block, Fault fault) const {
    if (host_entries != nullptr) {
      host_entries[block] = fault;
    } else if (fault != kNoFault) {
      atomicMax(deferred, fault);
    }
  }

  /// Waits for the kernels before this one. A whole warp calls it.
  [[nodiscard]] __device__ __forceinline__ bool forbids_writing() const {
    ptx::wait_for_previous_kernel();
    return __any_sync(kAllLanes, lane() < blocks && __ldcg(entries + lane()) != kNoFault) != 0;
  }
};

/// The greatest of the faults that a block's threads hold. They all call it.
__device__ __forceinline__ Fault fault_of_block(Fault own) {
  __shared__ unsigned long long greatest;
  if (threadIdx.x == 0) greatest = kNoFault;
  __syncthreads();
  if (own != kNoFault) atomicMax(&greatest, own);
  __syncthreads();
  return greatest;
}

/// For a check by `blocks` blocks, at most a warp's worth.
Verdict open_verdict(const Queue& queue, int blocks);

/// Enqueues the check kernel.
Verdict enqueue_check(const Problem& p, const Queue& queue);

/// The fault that the check found, or kNoFault at once if the report is deferred.
Fault await(const Verdict& verdict, const Queue& queue);

}  // namespace lockstep::gated_delta::kernels
