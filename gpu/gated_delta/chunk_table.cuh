// What the chunked form's first kernel hands to its second.
#pragma once

#include "gpu/gated_delta/verdict.cuh"

namespace lockstep::gated_delta::kernels {

/// The blocks on and below the diagonal are numbered row by row.
LOCKSTEP_HD constexpr int triangle_index(int i, int j) { return i * (i + 1) / 2 + j; }
inline constexpr int kTriangleBlocks = triangle_index(kBlocks, 0);

/// A block as its four quarters, each row by row.
struct StoredBlock {
  uint32_t pairs[4][kWarp];
};

/// For one chunk and value head. Tables lie in the order of slots, then heads.
struct alignas(128) ChunkTable {
  StoredBlock inverse[kTriangleBlocks], scores[kTriangleBlocks];
  ChunkFactors factors;
};

/// Steps 1 to 3 and the scores of step 6, for all chunks at once.
void enqueue_prepare(const Problem& p, ChunkTable* tables, gpu::Stream stream);

}  // namespace lockstep::gated_delta::kernels
