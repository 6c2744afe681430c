// Reductions and scans over the threads of one block.
#pragma once

#include <cub/warp/warp_scan.cuh>

#include "gpu/ptx/warp.cuh"
#include "metadata/transform/views.h"

namespace lockstep::gpu::metadata {

inline constexpr int kThreads = 512;
inline constexpr int kLanes = 32;
inline constexpr int kWarps = kThreads / kLanes;
inline constexpr int kMaxTallies = 8;

__device__ __forceinline__ int lane_id() { return static_cast<int>(threadIdx.x % kLanes); }
__device__ __forceinline__ int warp_id() { return static_cast<int>(threadIdx.x / kLanes); }

/// Each lane's value must be below 2^52.
__device__ __forceinline__ int64_t warp_sum(int64_t own) {
  constexpr int kHalf = 26;
  const int64_t low = __reduce_add_sync(kAllLanes, static_cast<unsigned>(own) & ((1U << kHalf) - 1));
  const int64_t high = __reduce_add_sync(kAllLanes, static_cast<unsigned>(own >> kHalf));
  return (high << kHalf) + low;
}

__device__ __forceinline__ int warp_count(int own) {
  return static_cast<int>(__reduce_add_sync(kAllLanes, static_cast<unsigned>(own)));
}

__device__ __forceinline__ rules::Tally warp_tally(rules::Tally own) {
  return {warp_sum(own.sum), __reduce_max_sync(kAllLanes, own.max), __reduce_min_sync(kAllLanes, own.min)};
}

/// For every thread. `of_warps` is shared memory that nothing else uses.
__device__ __forceinline__ unsigned block_max(unsigned own, unsigned (&of_warps)[kWarps]) {
  own = __reduce_max_sync(kAllLanes, own);
  if (lane_id() == 0) of_warps[warp_id()] = own;
  __syncthreads();
  return __reduce_max_sync(kAllLanes, of_warps[lane_id() % kWarps]);
}

/// The running sums of a list of groups.
struct Offsets {
  int64_t advance;
  int rows, tiles;

  __device__ Offsets operator+(const Offsets& other) const {
    return {advance + other.advance, rows + other.rows, tiles + other.tiles};
  }
};

using OffsetScan = cub::WarpScan<Offsets>;

struct Shared {
  OffsetScan::TempStorage scan;  ///< Shuffles need none of it, so the warps share one.
  Offsets warp_totals[kWarps];
  Offsets offsets[kThreads + 1];  ///< What scan_block gives: before each thread, and after the last.
  alignas(16) char partial_tallies[sizeof(rules::Tally) * kMaxTallies * kWarps];
  alignas(16) char tallies[sizeof(rules::Tally) * kMaxTallies];
};

__device__ __forceinline__ Shared& shared() {
  __shared__ Shared memory;
  return memory;
}

/// Fills shared().offsets with the running sums of the threads' values. Only the first `count` may be
/// nonzero.
inline __device__ __noinline__ void scan_block(Offsets own, int64_t count) {
  Shared& memory = shared();
  if (warp_id() * kLanes < count) {
    OffsetScan(memory.scan).InclusiveScan(own, own, [](const Offsets& a, const Offsets& b) { return a + b; });
  }
  if (lane_id() == kLanes - 1) memory.warp_totals[warp_id()] = own;
  __syncthreads();
  const Offsets earlier = lane_id() < warp_id() ? memory.warp_totals[lane_id()] : Offsets{};
  memory.offsets[threadIdx.x + 1] =
      own + Offsets{warp_sum(earlier.advance), warp_count(earlier.rows), warp_count(earlier.tiles)};
  if (threadIdx.x == 0) memory.offsets[0] = {};
  __syncthreads();
}

/// Combines the tallies of the first `warps` warps, for every thread. Also tells whether any thread failed.
template <class Sizes>
__device__ __forceinline__ bool combine_tallies(Sizes& sizes, int warps, bool failed) {
  constexpr int kBytes = sizeof(Sizes);
  constexpr int kCount = kBytes / sizeof(rules::Tally);
  static_assert(kCount <= kMaxTallies && sizeof(Sizes) == kCount * sizeof(rules::Tally));
  auto* partial = reinterpret_cast<rules::Tally*>(shared().partial_tallies);
  auto* totals = reinterpret_cast<rules::Tally*>(shared().tallies);
  if (warp_id() < warps) {
    rules::Tally own[kCount];
    memcpy(own, &sizes, sizeof sizes);
#pragma unroll
    for (int k = 0; k < kCount; ++k) {
      const rules::Tally tally = warp_tally(own[k]);
      if (lane_id() == 0) partial[k * kWarps + warp_id()] = tally;
    }
  }
  failed = __syncthreads_or(failed) != 0;
  if (warp_id() < kCount) {
    const rules::Tally tally =
        warp_tally(lane_id() < warps ? partial[warp_id() * kWarps + lane_id()] : rules::Tally{});
    if (lane_id() == 0) totals[warp_id()] = tally;
  }
  __syncthreads();
  sizes = *reinterpret_cast<const Sizes*>(totals);
  return failed;
}

}  // namespace lockstep::gpu::metadata
