// What a warp's lanes share.
#pragma once

#include <cstdint>

namespace lockstep::gpu {

inline constexpr uint32_t kAllLanes = 0xffffffff;

/// Tells the compiler that the whole warp has this value.
template <class T>
__device__ __forceinline__ T uniform(T value) {
  return __shfl_sync(kAllLanes, value, 0);
}

}  // namespace lockstep::gpu
