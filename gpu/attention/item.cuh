// A work item as the kernels' warps pass it around, and the names of its rows.
#pragma once

#include "gpu/attention/params.h"
#include "gpu/ptx/barrier.cuh"
#include "gpu/ptx/warp.cuh"

namespace lockstep::gpu::attention {

/// A work item with all that its warps need. One with no rows ends the kernel.
struct Item : WorkItem {
  Sequence sequence;
  Range common;   ///< Keys that need no mask.
  Range boxable;  ///< Keys that the copy engine may fetch: some query of the sequence sees each.
  int parts;
  /// With several parts: the pool's slot for row 0 in this part and KV head, and its entry in Pool::rows.
  int slot, split_row;
  int slot_stride;
};

/// A place in a ring of buffers, with the parity of its lap.
struct RingPosition {
  int index = 0;
  int parity = 0;

  __device__ __forceinline__ void advance(int size) {
    if (++index == size) {
      index = 0;
      parity ^= 1;
    }
  }
};

/// Arrives once for the whole warp.
__device__ __forceinline__ void arrive_as_warp(ptx::Barrier& barrier) {
  __syncwarp();
  if (ptx::elect_one()) barrier.arrive();
}

/// The query and head of a sequence's row.
struct RowName {
  int query, head;
};

__device__ __forceinline__ RowName name_of_row(const AttentionProblem& p, int kv_head, int row) {
  const int query = p.by_group.divide(row);
  return {query, kv_head * p.group + row - query * p.group};
}

__device__ __forceinline__ void report(const Params& params, Fault fault) {
  if (fault != Fault::none) atomicOr(&params.header->faults, 1U << static_cast<int>(fault));
}

}  // namespace lockstep::gpu::attention
