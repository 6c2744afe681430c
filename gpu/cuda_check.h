// Turns a failed CUDA call into a DeviceError, and logs launches.
#pragma once

#include <cuda_runtime_api.h>

namespace lockstep::gpu {

/// `doing` completes "CUDA failed while ...".
void check(cudaError_t status, const char* doing);

/// With LOCKSTEP_LOG_KERNELS set in the environment, prints a kernel's name to stderr at its first launch.
void log_launch(const void* kernel);

/// Every launch goes through this, so that a campaign can show which kernels it reached.
template <class Kernel>
Kernel* logged(Kernel* kernel) {
  log_launch(reinterpret_cast<const void*>(kernel));
  return kernel;
}

}  // namespace lockstep::gpu
