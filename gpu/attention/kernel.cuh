// The attention kernel: one persistent block on each SM.
#pragma once

#include <atomic>

#include "gpu/attention/launch.cuh"
#include "gpu/attention/loader.cuh"
#include "gpu/attention/mainloop.cuh"

#ifndef X_REGS
#define X_REGS 56
#endif

namespace lockstep::gpu::attention {

template <HeadClass kClass, DType kType>
__global__ void __launch_bounds__(kThreads, 1) attend_kernel(const __grid_constant__ Params params) {
  // A block starts with 168 registers a thread, which the three warpgroups then share out.
  constexpr int kLoaderRegisters = kClass <= HeadClass::h192 ? X_REGS : 56;
  constexpr int kMainloopRegisters = (3 * 168 - kLoaderRegisters) / 2;

  Control& control = Shared{params.shared}.control();
  control.init(threadIdx.x);
  if (threadIdx.x == kWarpgroup && params.box_rows > 0) {
    ptx::prefetch_tensor_map(&params.k_map);
    ptx::prefetch_tensor_map(&params.v_map);
  }
  __syncthreads();
  ptx::wait_for_previous_kernel();
  ptx::release_next_kernel();
  const SequenceWork first_work = sum_batch(params, control);
  __syncthreads();

  const int warpgroup = __shfl_sync(kAllLanes, threadIdx.x / kWarpgroup, 0);
  if (warpgroup == 0) {
    ptx::lower_registers<kLoaderRegisters>();
    Loader<kClass, kType>(params).run(first_work);
  } else {
    ptx::raise_registers<kMainloopRegisters>();
    Mainloop<kClass, kType>(params, warpgroup - 1).run();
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
