// A launch that may overlap the end of the previous kernel.
#pragma once

#include "gpu/attention/params.h"
#include "gpu/cuda_check.h"

namespace lockstep::gpu::attention {

/// The kernel must call ptx::wait_for_previous_kernel before it touches global memory.
template <class Argument>
void launch_overlapped(void (*kernel)(Argument), const Argument& argument, int blocks, int threads,
                       int shared_bytes, Stream stream) {
  cudaLaunchAttribute overlap{};
  overlap.id = cudaLaunchAttributeProgrammaticStreamSerialization;
  overlap.val.programmaticStreamSerializationAllowed = 1;
  const cudaLaunchConfig_t config{dim3(blocks), dim3(threads), static_cast<size_t>(shared_bytes),
                                  stream,       &overlap,      1};
  check(cudaLaunchKernelEx(&config, kernel, argument), "launching an attention kernel");
}

}  // namespace lockstep::gpu::attention
