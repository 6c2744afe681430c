// A launch that may overlap the end of the previous kernel.
#pragma once

#include <map>
#include <mutex>
#include <type_traits>

#include "gpu/cuda_check.h"
#include "gpu/runtime.h"

namespace lockstep::gpu {

struct LaunchShape {
  dim3 blocks;
  int threads = 0;
  int shared_bytes = 0;
};

/// A kernel's limit only ever rises, because another thread may be about to launch it with more.
inline void allow_shared_bytes(const void* kernel, int bytes) {
  constexpr int kAllowedAtFirst = 48 << 10;
  if (bytes <= kAllowedAtFirst) return;
  static std::mutex mutex;
  static std::map<std::pair<const void*, int>, int> limits;
  int device = 0;
  check(cudaGetDevice(&device), "finding the current device");
  const std::lock_guard lock(mutex);
  int& limit = limits[{kernel, device}];
  if (bytes <= limit) return;
  check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, bytes),
        "reserving shared memory");
  limit = bytes;
}

/// Each block must call ptx::wait_for_previous_kernel, before it touches what earlier kernels may still use.
template <class... Parameters>
void launch_overlapped(void (*kernel)(Parameters...), const LaunchShape& shape, Stream stream,
                       const std::type_identity_t<Parameters>&... arguments) {
  allow_shared_bytes(reinterpret_cast<const void*>(kernel), shape.shared_bytes);
  cudaLaunchAttribute overlap{};
  overlap.id = cudaLaunchAttributeProgrammaticStreamSerialization;
  overlap.val.programmaticStreamSerializationAllowed = 1;
  const cudaLaunchConfig_t config{
      shape.blocks, dim3(shape.threads), static_cast<size_t>(shape.shared_bytes), stream, &overlap, 1};
  check(cudaLaunchKernelEx(&config, logged(kernel), arguments...), "launching a kernel");
}

}  // namespace lockstep::gpu
