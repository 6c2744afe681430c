// A launch that may overlap the end of the previous kernel.
#pragma once

#include <type_traits>

#include "gpu/cuda_check.h"
#include "gpu/runtime.h"

namespace lockstep::gpu {

struct LaunchShape {
  dim3 blocks;
  int threads = 0;
  int shared_bytes = 0;
};

/// Each block must call ptx::wait_for_previous_kernel, before it touches what earlier kernels may still use.
template <class... Parameters>
void launch_overlapped(void (*kernel)(Parameters...), const LaunchShape& shape, Stream stream,
                       const std::type_identity_t<Parameters>&... arguments) {
  constexpr int kDefaultSharedBytes = 48 << 10;
  if (shape.shared_bytes > kDefaultSharedBytes) {
    check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, shape.shared_bytes),
          "reserving shared memory");
  }
  cudaLaunchAttribute overlap{};
  overlap.id = cudaLaunchAttributeProgrammaticStreamSerialization;
  overlap.val.programmaticStreamSerializationAllowed = 1;
  const cudaLaunchConfig_t config{
      shape.blocks, dim3(shape.threads), static_cast<size_t>(shape.shared_bytes), stream, &overlap, 1};
  check(cudaLaunchKernelEx(&config, kernel, arguments...), "launching a kernel");
}

}  // namespace lockstep::gpu
