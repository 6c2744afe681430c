// The attention kernel: one persistent block on each SM.
#pragma once

#include "gpu/attention/copier.cuh"
#include "gpu/attention/mainloop.cuh"
#include "gpu/attention/planner.cuh"
#include "gpu/overlapped_launch.cuh"

namespace lockstep::gpu::attention {

__device__ __forceinline__ void prefetch_lengths(const AttentionProblem& p) {
  const int b = (threadIdx.x - kWarpgroup) * 8;
  if (b >= p.batch) return;
  if (p.cu_seqlens_q) ptx::prefetch(p.cu_seqlens_q.address(b, 0));
  if (p.cache_seqlens) ptx::prefetch(p.cache_seqlens.address(b, 0));
}

template <HeadClass kClass, DType kType>
__global__ void __launch_bounds__(kThreads, 1) attend_kernel(const __grid_constant__ Params params) {
  // A block starts with 168 registers a thread, which the three warpgroups then share out.
  constexpr int kLoaderRegisters = 56;
  constexpr int kMainloopRegisters = (3 * 168 - kLoaderRegisters) / 2;

  Control& control = Shared::control();
  control.init(params, threadIdx.x);
  if (threadIdx.x == kWarpgroup) prefetch_tensor_maps(params);
  __syncthreads();
  ptx::wait_for_previous_kernel();
  ptx::release_next_kernel();

  const int warp = uniform(threadIdx.x / 32);
  if (warp < 4) {
    ptx::lower_registers<kLoaderRegisters>();
    if (warp == 0 && params.ordinary) {
      Params ordinary = params;
      as_ordinary(ordinary.problem, ordinary.policy);
      ordinary.policy.grid.block = shape_of(kClass).block;
      Planner<kClass>(ordinary).run();
    } else if (warp == 0) {
      Planner<kClass>(params).run();
    } else {
      Copier<kClass, kType>(params, warp - 1).run();
    }
  } else {
    prefetch_lengths(params.problem);
    ptx::raise_registers<kMainloopRegisters>();
    Mainloop<kClass, kType>(params, warp / 4 - 1).run();
  }
}

template <HeadClass kClass, DType kType>
void launch_attend(const Params& params, Stream stream) {
  // Neighbouring latent items read the same keys. In a cluster they do so through the same half of L2.
  const int cluster = kClass == HeadClass::latent && params.policy.workers % 2 == 0 ? 2 : 1;
  launch_overlapped(attend_kernel<kClass, kType>,
                    {dim3(params.policy.workers), kThreads, kSharedBytes, cluster}, stream, params);
}

}  // namespace lockstep::gpu::attention
