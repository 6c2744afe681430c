// The attention kernel: one persistent block on each SM.
#pragma once

#include <atomic>

#include "gpu/attention/copier.cuh"
#include "gpu/attention/launch.cuh"
#include "gpu/attention/mainloop.cuh"
#include "gpu/attention/planner.cuh"

#ifndef X_REGS
#define X_REGS 56
#endif

namespace lockstep::gpu::attention {

/// The planner would otherwise miss these one after another.
__device__ __forceinline__ void warm_caches(const Params& params) {
  if (threadIdx.x == kWarpgroup && params.box_rows > 0) {
    ptx::prefetch_tensor_map(&params.k_map);
    ptx::prefetch_tensor_map(&params.v_map);
  }
#ifndef X_NOWARM
  constexpr int kLine = 64;
  for (int at = offsetof(Params, box_rows) + threadIdx.x / 32 * kLine; at < sizeof(Params);
       at += kThreads / 32 * kLine) {
    const int word = reinterpret_cast<const int*>(&params)[at / sizeof(int)];
    if (threadIdx.x % 32 == 0) *reinterpret_cast<volatile int*>(Shared::base()) = word;
  }
#endif
}

__device__ __forceinline__ void prefetch_lengths(const AttentionProblem& p) {
  const int b = (threadIdx.x - kWarpgroup) * 8;
  if (b >= p.batch) return;
  if (p.cu_seqlens_q) ptx::prefetch(p.cu_seqlens_q.address(b, 0));
  if (p.cache_seqlens) ptx::prefetch(p.cache_seqlens.address(b, 0));
}

template <HeadClass kClass, DType kType>
__global__ void __launch_bounds__(kThreads, 1) attend_kernel(const __grid_constant__ Params params) {
  // A block starts with 168 registers a thread, which the three warpgroups then share out.
  constexpr int kLoaderRegisters = kClass <= HeadClass::h192 ? X_REGS : 56;
  constexpr int kMainloopRegisters = (3 * 168 - kLoaderRegisters) / 2;

  Control& control = Shared{params.shared}.control();
  if (threadIdx.x == 0) {
    [[maybe_unused]] const Params& params_ = params;
    TRACE(0);
  }
  control.init(threadIdx.x);
  warm_caches(params);
  __syncthreads();
  ptx::wait_for_previous_kernel();
  ptx::release_next_kernel();
  [[maybe_unused]] const Params& params_ = params;
  if (threadIdx.x == 0) TRACE(1);

  const int warp = __shfl_sync(kAllLanes, threadIdx.x / 32, 0);
  if (warp < 4) {
    ptx::lower_registers<kLoaderRegisters>();
    if (warp == 0) {
      Planner<shape_of(kClass).block>(params).run();
    } else {
      Copier<kClass, kType>(params).run();
    }
  } else {
    prefetch_lengths(params.problem);
    ptx::raise_registers<kMainloopRegisters>();
    Mainloop<kClass, kType>(params, warp / 4 - 1).run();
  }
}

template <HeadClass kClass, DType kType>
void launch_attend(const Params& params, Stream stream) {
  static std::atomic<uint64_t> prepared_devices;
  int device = 0;
  check(cudaGetDevice(&device), "finding the current device");
  const uint64_t bit = device < 64 ? uint64_t{1} << device : 0;
  if ((prepared_devices & bit) == 0) {
    check(cudaFuncSetAttribute(attend_kernel<kClass, kType>, cudaFuncAttributeMaxDynamicSharedMemorySize,
                               kSharedBytes),
          "reserving shared memory");
    prepared_devices |= bit;
  }
  launch_overlapped(attend_kernel<kClass, kType>, params, params.policy.workers, kThreads, params.shared.size,
                    stream);
}

}  // namespace lockstep::gpu::attention
