// The decode kernel's warps.
#pragma once

namespace lockstep::gpu::attention::decode {

/// In the first warpgroup one warp plans, two load and one is idle. The second scores, and the third
/// accumulates.
inline constexpr int kGroupThreads = 128;
inline constexpr int kThreads = 3 * kGroupThreads;
inline constexpr int kLoaders = 2;

/// Within its warpgroup.
__device__ __forceinline__ int group_thread() { return threadIdx.x % kGroupThreads; }

/// kWeightsFull is two barriers, one for each buffer.
enum NamedBarrier : int { kVerdict = 1, kVerdictForScorers, kScorers, kAccumulators, kWeightsFull };

}  // namespace lockstep::gpu::attention::decode
