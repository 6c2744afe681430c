// What a computing warpgroup keeps from one item to the next.
#pragma once

#include "gpu/attention/control.cuh"

namespace lockstep::gpu::attention {

template <HeadClass kClass>
struct Warpgroup {
  int index;  ///< Among the two that compute.
  RingPosition ring;
  int q_parity = 0;
  /// The output's accumulators. They outlast an item only so that none has to clear them.
  float o[geometry_of(kClass).columns() / 2];

  [[nodiscard]] __device__ __forceinline__ Channel& queries() const { return Shared::control().q(index); }
  [[nodiscard]] __device__ __forceinline__ Channel& keys() const { return Shared::control().k(ring.index); }
  [[nodiscard]] __device__ __forceinline__ Channel& values() const { return Shared::control().v(ring.index); }

  __device__ __forceinline__ void wait_for(Channel& of_stage) const { of_stage.full.wait(ring.parity); }

  __device__ __forceinline__ void wait_for_queries() {
    queries().full.wait(q_parity);
    q_parity ^= 1;
  }

  /// It can be read from the arrival of the stage's keys until their release.
  [[nodiscard]] __device__ __forceinline__ Step step() const {
    Step step = Shared::control().steps[ring.index];
    step.flags = uniform(step.flags);
    return step;
  }
};

/// With no branch, which would keep the compiler from overlapping what is around it.
__device__ __forceinline__ void release(Channel& channel, bool if_so = true) {
  __syncwarp();
  if ((ptx::kAllLanesArrive || ptx::elect_one()) & if_so) channel.empty.arrive();
}

}  // namespace lockstep::gpu::attention
