// Turns a failed CUDA call into a DeviceError.
#pragma once

#include <cuda_runtime_api.h>

namespace lockstep::gpu {

/// `doing` completes "CUDA failed while ...".
void check(cudaError_t status, const char* doing);

}  // namespace lockstep::gpu
