// The scan kernel's ring of stages, and the warpgroup that fills and empties it.
#pragma once

#include "gpu/gated_delta/chunk_table.cuh"
#include "gpu/gated_delta/panel.cuh"

namespace lockstep::gated_delta::kernels {

/// Warpgroups that compute. Each has kPanelWidth columns of the state, and 256 rows need all the registers.
template <int kPanels>
inline constexpr int kMaxScanners = kPanels <= 2 ? 2 : 1;

/// One chunk's operands.
template <int kPanels>
struct Stage {
  Panel q[kPanels], k[kPanels];
  Panel inverse, scores;                ///< Their blocks above the diagonal stay zero.
  Panel values[kMaxScanners<kPanels>];  ///< v, and then o in its place.
  ChunkFactors factors;
  ptx::Barrier filled, finished;
};

template <int kPanels>
inline constexpr int kStages = kPanels <= 2 ? 3 : 2;

/// A block's share of the call: some columns of one head in one sequence.
struct ScanTask {
  int sequence, head, first_column, scanners;
  Span span;
  int chunks;
};

/// Goes round the stages.
template <int kPanels>
struct Ring {
  Stage<kPanels>* stages;
  int index = 0, parity = 0;

  __device__ __forceinline__ Stage<kPanels>& operator*() const { return stages[index]; }
  __device__ __forceinline__ void operator++() {
    if (++index < kStages<kPanels>) return;
    index = 0;
    parity ^= 1;
  }
};

/// The whole block calls it.
template <int kPanels>
__device__ __forceinline__ void set_up(Stage<kPanels>* stages, int scanners) {
  for (int s = 0; s < kStages<kPanels>; ++s) {
    for (int offset = 16 * static_cast<int>(threadIdx.x); offset < kPanelBytes;
         offset += 16 * static_cast<int>(blockDim.x)) {
      ptx::store_shared_16(stages[s].inverse.address() + offset, {});
      ptx::store_shared_16(stages[s].scores.address() + offset, {});
    }
    if (threadIdx.x == 0) {
      stages[s].filled.init(kWarpgroup);
      stages[s].finished.init(scanners * kWarpgroup);
    }
  }
  ptx::fence_async_proxy();
  __syncthreads();
}

/// Two warps take a triangle each, and the others the factors.
template <int kPanels>
__device__ __forceinline__ void load_table(const ChunkTable& table, Stage<kPanels>& stage) {
  const int thread = static_cast<int>(threadIdx.x);
  if (thread < 2 * kWarp) {
    const StoredBlock* from = thread < kWarp ? table.inverse : table.scores;
    const Panel& to = thread < kWarp ? stage.inverse : stage.scores;
#pragma unroll
    for (int i = 0; i < kBlocks; ++i) {
#pragma unroll
      for (int j = 0; j <= i; ++j) {
        ptx::copy_16(to.block<false>(i, j),
                     reinterpret_cast<const uint4*>(from + triangle_index(i, j)) + thread % kWarp, true);
      }
    }
  } else if (const int offset = 16 * (thread - 2 * kWarp); offset < sizeof(ChunkFactors)) {
    ptx::copy_16(ptx::shared_address(&stage.factors) + offset,
                 reinterpret_cast<const char*>(&table.factors) + offset, true);
  }
}

/// The first warpgroup's work. A thread stores the pieces of o that it is about to overwrite with v.
template <int kPanels>
__device__ __forceinline__ void feed(const Problem& p, const ScanTask& task, const ChunkTable* tables,
                                     Ring<kPanels> ring) {
  const int key_head = task.head / p.group;
  const ChunkTable* table = tables + p.batch.first_slot(task.sequence) * p.heads + task.head;
#pragma unroll 1
  for (int c = 0; c < task.chunks + kStages<kPanels>; ++c, ++ring, table += p.heads) {
    Stage<kPanels>& stage = *ring;
    if (c >= kStages<kPanels>) {
      stage.finished.wait(ring.parity ^ 1);
      const Pieces o(p.o, Batch::chunk_of(task.span, c - kStages<kPanels>), task.head);
#pragma unroll 1
      for (int s = 0; s < task.scanners; ++s) o.store(stage.values[s], task.first_column + s * kPanelWidth);
    }
    if (c >= task.chunks) continue;
    const Span chunk = Batch::chunk_of(task.span, c);
    const Pieces k(p.k, chunk, key_head);
#pragma unroll
    for (int i = 0; i < kPanels; ++i) k.load(stage.k[i], i * kPanelWidth);
    const Pieces q(p.q, chunk, key_head);
#pragma unroll
    for (int i = 0; i < kPanels; ++i) q.load(stage.q[i], i * kPanelWidth);
    const Pieces v(p.v, chunk, task.head);
#pragma unroll 1
    for (int s = 0; s < task.scanners; ++s) v.load(stage.values[s], task.first_column + s * kPanelWidth);
    load_table(*table, stage);
    stage.filled.arrive_after_copies();
  }
}

}  // namespace lockstep::gated_delta::kernels
