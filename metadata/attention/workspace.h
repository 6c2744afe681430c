// The layout of the GPU's scratch memory: a header, each worker's folded outputs, and the pool of row states.
#pragma once

#include "metadata/attention/grid.h"

namespace lockstep {

inline constexpr int64_t kWorkspaceHeaderBytes = 256;
/// A Hopper chip has at most this many SMs.
inline constexpr int kMaxWorkers = 144;
inline constexpr int64_t kFoldedBytesPerWorker = int64_t{128} * 1024;
inline constexpr int64_t kMinWorkspaceBytes = kWorkspaceHeaderBytes + kMaxWorkers * kFoldedBytesPerWorker;
inline constexpr int64_t kMaxWorkspaceBytes = int64_t{192} << 20;

/// A row's outputs and normaliser, and half of its record, as a split row has at least two slots.
constexpr int64_t slot_bytes(int value_width) { return int64_t{4} * value_width + 8 + 16; }

/// The most segments that one sequence's keys can touch.
inline int64_t most_segments(const AttentionProblem& p, const Grid& grid) {
  const int64_t keys = p.columns + p.max_tail;
  const int64_t unaligned = p.key_offsets ? 1 : 0;
  if (grid.chunk == 0)
    return grid.segments_of({0, static_cast<int>(lesser<int64_t>(keys, kMaxPosition + p.max_tail))}).size() +
           unaligned;
  return (ceil_div<int64_t>(keys, grid.chunk) + unaligned) * grid.per_chunk();
}

/// Enough for every row to be split at every segment, up to kMaxWorkspaceBytes.
inline int64_t wanted_workspace_bytes(const AttentionProblem& p, const Grid& grid, int value_width) {
  const int64_t segments = lesser<int64_t>(most_segments(p, grid), kMaxPosition);
  const int64_t slots = segments > 1 ? lesser(int64_t{p.tokens} * p.heads * segments, kMaxWorkspaceBytes) : 0;
  return lesser(kMinWorkspaceBytes + round_up<int64_t>(slots, 4) * slot_bytes(value_width),
                kMaxWorkspaceBytes);
}

}  // namespace lockstep
