// A launch that may overlap the end of the previous kernel.
#pragma once

#include <array>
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
  int cluster_blocks = 1;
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
  std::array<cudaLaunchAttribute, 2> attributes{};
  attributes[0].id = cudaLaunchAttributeProgrammaticStreamSerialization;
  attributes[0].val.programmaticStreamSerializationAllowed = 1;
  attributes[1].id = cudaLaunchAttributeClusterDimension;
  attributes[1].val.clusterDim = {static_cast<unsigned>(shape.cluster_blocks), 1, 1};
  const cudaLaunchConfig_t config{shape.blocks, dim3(shape.threads), static_cast<size_t>(shape.shared_bytes),
                                  stream,       attributes.data(),   shape.cluster_blocks > 1 ? 2U : 1U};
  check(cudaLaunchKernelEx(&config, logged(kernel), arguments...), "launching a kernel");
}

}  // namespace lockstep::gpu
