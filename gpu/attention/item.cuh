// A work item as the kernels' warps pass it around, and the names of its rows.
#pragma once

#include "gpu/attention/params.h"
#include "gpu/ptx/copy.cuh"
#include "gpu/ptx/warp.cuh"

namespace lockstep::gpu::attention {

/// A work item with all that its warps need. One with no rows ends the kernel.
struct Item : WorkItem {
  Sequence sequence;
  Range common;   ///< Keys that need no mask.
  Range boxable;  ///< Keys that may be fetched in whole blocks: some query of the sequence sees each.
  bool sparse;    ///< See runs_in_sparse_wave.
  int parts;
  /// With several parts: the pool's slot for row 0 in this part and KV head, and its entry in Pool::rows.
  int slot, split_row;
  int slot_stride;
};

__device__ __forceinline__ void prefetch_tensor_maps(const Params& params) {
  if (params.box_rows == 0) return;
  ptx::prefetch_tensor_map(&params.k_map);
  ptx::prefetch_tensor_map(&params.v_map);
}

/// Boxes must not cross pages.
__device__ __forceinline__ bool starts_a_box(const Params& params, const Sequence& s, int key) {
  return params.problem.form != KeyForm::paged || (column_of(s, key) & (params.box_rows - 1)) == 0;
}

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
  if (ptx::kAllLanesArrive || ptx::elect_one()) barrier.arrive();
}

/// The tensor cores read what cp.async wrote with no proxy fence: the barrier completes only once it has
/// landed.
__device__ __forceinline__ void arrive_after_copies(ptx::Barrier& barrier) {
  barrier.expect_copies();
  arrive_as_warp(barrier);
}

/// Over the four threads that share a row.
template <class Combine>
__device__ __forceinline__ float across_row(float value, const Combine& combine) {
  value = combine(value, __shfl_xor_sync(kAllLanes, value, 1));
  return combine(value, __shfl_xor_sync(kAllLanes, value, 2));
}

/// sum_of_lanes: a thread's keys are exactly one lane's.
__device__ __forceinline__ float row_sum(float lane_sum) {
  return across_row(lane_sum, [](float a, float b) { return a + b; });
}

/// The query and head of a sequence's row.
struct RowName {
  int query, head;
};

__device__ __forceinline__ RowName name_of_row(const AttentionProblem& p, int kv_head, int row) {
  const int query = p.by_group.divide(row);
  return {query, kv_head * p.group + row - query * p.group};
}

/// Leaves in the pool all but the outputs of a row's part.
__device__ __forceinline__ void record_part(const Params& params, const Item& item, int row,
                                            Normaliser total) {
  const AttentionProblem& p = params.problem;
  const int slot = item.slot + row;
  params.pool.normalisers[slot] = total;
  if (item.part != 0) return;
  const RowName name = name_of_row(p, item.kv_head, row);
  params.pool.rows[item.split_row + row] = {
      item.sequence.index, item.sequence.row(p, name.query), name.head, item.parts, slot, item.slot_stride};
}

__device__ __forceinline__ void report(const Params& params, Fault fault) {
  if (fault != Fault::none) atomicOr(&params.header->faults, 1U << static_cast<int>(fault));
}

}  // namespace lockstep::gpu::attention
