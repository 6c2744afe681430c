// Hints to the L2 cache. They change no result, even if the memory is written afterwards.
#pragma once

namespace lockstep::gpu::ptx {

inline constexpr int kCacheLineBytes = 128;

__device__ __forceinline__ void prefetch_line(const void* address) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
}

}  // namespace lockstep::gpu::ptx
