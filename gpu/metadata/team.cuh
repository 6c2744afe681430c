// A CUDA grid as a team (metadata/transform/team.h).
//
// Blocks never wait for one another. Each repeats the surveys and scans, which cost one pass over the batch's
// lengths, and so knows before it writes whether the lengths are valid and where its rows belong.
#pragma once

#include "gpu/metadata/block.cuh"
#include "gpu/metadata/reporter.cuh"

namespace lockstep::gpu::metadata {

using rules::Source;
using rules::Translation;
using rules::Violation;

inline constexpr int kEntriesPerLane = 16;
inline constexpr int kTileWidth = kLanes * kEntriesPerLane;

class Team {
 public:
  static constexpr bool kOnHost = false;

  const int step = static_cast<int>(blockIdx.y);

  __device__ explicit Team(rules::ViolationRecord* flag) : reporter_{flag} {}

  /// One warp's share of a row: kTileWidth entries of each copy, from entry `first` on.
  class Tile {
   public:
    __device__ Tile(Team& team, int first) : team_(team), first_(first) {}

    __device__ __forceinline__ void copy(const Source& source, const Translation& translation,
                                         const rules::Target& to) const {
      if (first_ >= source.count) return;
      const int own = first_ + lane_id();
      const int count = source.count - own;
      int entries[kEntriesPerLane] = {};
      unsigned invalid = 0;  // One bit for each entry.
      if (source.input.wide) {
        invalid = load<int64_t>(source, own, translation, entries);
      } else if (source.input) {
        invalid = load<int32_t>(source, own, translation, entries);
      }
      if (translation.mapping) invalid |= map(translation, entries);
      if (translation.page_size > 1) divide(translation, entries);
      const int64_t index = to.output.index(team_.step, to.row, to.column + own);
      if (to.output.wide) {
        store(entries, count, static_cast<int64_t*>(to.output.data) + index);
      } else {
        store(entries, count, static_cast<int32_t*>(to.output.data) + index);
      }
      const int first_invalid = (__ffs(static_cast<int>(invalid)) - 1) * kLanes;
      if (invalid != 0 && first_invalid < source.used - own) {
        team_.report(translation.violation(source, own + first_invalid));
      }
    }

    template <class Visit>
    __device__ __forceinline__ void each(int n, Visit visit) const {
      if (first_ > 0) return;
#pragma unroll 1
      for (int j = lane_id(); j < n; j += kLanes) visit(j);
    }

    template <class Wanted, class Visit>
    __device__ __forceinline__ int select(int n, Wanted wanted, Visit visit) const {
      int count = 0;
#pragma unroll 1
      for (int j = lane_id(); j - lane_id() < n; j += kLanes) {
        const bool chosen = j < n && wanted(j);
        const unsigned lanes = __ballot_sync(kAllLanes, chosen);
        if (chosen && first_ == 0) visit(j, count + __popc(lanes & ((1U << lane_id()) - 1)));
        count += __popc(lanes);
      }
      return count;
    }

   private:
    using Entries = int[kEntriesPerLane];

    // Each stage handles all of a lane's entries before the next begins, so that their loads overlap.
    template <class Entry>
    static __device__ __forceinline__ unsigned load(const Source& source, int own,
                                                    const Translation& translation, Entries& entries) {
      const Entry* from = static_cast<const Entry*>(source.input.data) + source.index(own);
      const int64_t pitch = int64_t{source.pitch} * kLanes;
      Entry loaded[kEntriesPerLane];
#pragma unroll
      for (int u = 0; u < kEntriesPerLane; ++u)
        loaded[u] = u * kLanes < source.count - own ? __ldg(from + u * pitch) : 0;
      unsigned invalid = 0;
#pragma unroll
      for (int u = 0; u < kEntriesPerLane; ++u) {
        invalid |= translation.accepts(loaded[u]) ? 0 : 1U << u;
        entries[u] = static_cast<int>(loaded[u]);
      }
      return invalid;
    }

    static __device__ __forceinline__ unsigned map(const Translation& translation, Entries& entries) {
      int64_t mapped[kEntriesPerLane];
#pragma unroll
      for (int u = 0; u < kEntriesPerLane; ++u) mapped[u] = translation.mapped(entries[u]);
      unsigned invalid = 0;
#pragma unroll
      for (int u = 0; u < kEntriesPerLane; ++u) {
        invalid |= Translation::accepts_mapped(mapped[u]) ? 0 : 1U << u;
        entries[u] = static_cast<int>(mapped[u]);
      }
      return invalid;
    }

    static __device__ __forceinline__ void divide(const Translation& translation, Entries& entries) {
      if (__popc(translation.page_size) == 1) {
#pragma unroll
        for (int& entry : entries) entry >>= __ffs(translation.page_size) - 1;
      } else {
#pragma unroll
        for (int& entry : entries) entry = translation.page_of(entry);
      }
    }

    template <class Entry>
    static __device__ __forceinline__ void store(const Entries& entries, int count, Entry* to) {
#pragma unroll
      for (int u = 0; u < kEntriesPerLane; ++u) {
        if (u * kLanes < count) to[u * kLanes] = entries[u];
      }
    }

    Team& team_;
    int first_;
  };

  /// After `measure`, the same in every thread of a step's blocks.
  [[nodiscard]] __device__ bool failed() const { return failed_; }

  __device__ __forceinline__ void report(const Violation& v) {
    failed_ = true;
    reporter_.report(v);
  }

  __device__ __forceinline__ void need(const rules::Output& output, int64_t rows, int64_t columns) {
    if (output && (rows > output.rows || columns > output.columns)) report(output.shortage(rows, columns));
  }

  __device__ __forceinline__ void put(const rules::Output& output, int64_t row, int64_t column,
                                      int64_t value) const {
    output.store(output.index(step, row, column), value);
  }

  /// After a failure it visits nothing, as the lengths may be anything.
  template <class Sizes, class Visit>
  __device__ __forceinline__ Sizes survey(int n, Visit visit) {
    Sizes sizes;
    if (failed_) return sizes;
#pragma unroll 1
    for (int64_t i = threadIdx.x; i < n; i += kThreads) visit(static_cast<int>(i), sizes);
    failed_ = combine_tallies(sizes, lesser(n / kLanes + 1, kWarps), failed_);
    return sizes;
  }

  template <class Visit>
  __device__ __forceinline__ void each(int64_t n, Visit visit) {
#pragma unroll 1
    for (int64_t i = int64_t{next_rank()} * kThreads + threadIdx.x; i < n; i += gridDim.x * kThreads)
      visit(i);
  }

  template <class Value, class Visit>
  __device__ __forceinline__ void scan(int n, Value value, Visit visit) {
    if (next_rank() != 0) return;
    int64_t before = 0;
#pragma unroll 1
    for (int64_t i = threadIdx.x; i - threadIdx.x <= n; i += kThreads) {
      scan_block({i < n ? static_cast<int64_t>(value(static_cast<int>(i))) : 0, 0, 0});
      if (i <= n) visit(static_cast<int>(i), before + shared().offsets[threadIdx.x].advance);
      before += shared().offsets[kThreads].advance;
    }
  }

  template <class Visit>
  __device__ __forceinline__ void table(int rows, int width, Visit visit) {
    const unsigned per_row = tiles_in(width);
    const unsigned tiles = rows * per_row;
#pragma unroll 1
    for (unsigned tile = first_tile(); tile < tiles; tile += gridDim.x * kWarps) {
      visit(static_cast<int>(tile / per_row), Tile(*this, static_cast<int>(tile % per_row) * kTileWidth));
    }
  }

  template <class GroupOf, class Visit>
  __device__ __forceinline__ void groups(int n, GroupOf group_of, Visit visit) {
    const Offsets* offsets = shared().offsets;
    Offsets before{};
    int tile = first_tile();
#pragma unroll 1
    for (int64_t base = 0; base < n; base += kThreads) {
      const int64_t item = base + threadIdx.x;
      const rules::Group group = item < n ? group_of(static_cast<int>(item)) : rules::Group{0};
      scan_block({group.advance, group.rows, group.rows * tiles_in(group.width)});
#pragma unroll 1
      for (; tile < offsets[kThreads].tiles; tile += static_cast<int>(gridDim.x) * kWarps) {
        const int i = owner_of(tile);
        const int per_row =
            (offsets[i + 1].tiles - offsets[i].tiles) / (offsets[i + 1].rows - offsets[i].rows);
        const int member = (tile - offsets[i].tiles) / per_row;
        visit(rules::Row{static_cast<int>(base) + i, member, before.rows + offsets[i].rows + member,
                         before.advance + offsets[i].advance},
              Tile(*this, (tile - offsets[i].tiles - member * per_row) * kTileWidth));
      }
      tile -= offsets[kThreads].tiles;
      before = before + offsets[kThreads];
    }
  }

 private:
  static __device__ int tiles_in(int width) { return greater(width - 1, 0) / kTileWidth + 1; }

  /// The last thread whose group starts at or before `tile`, by two votes.
  static __device__ __forceinline__ int owner_of(int tile) {
    const Offsets* offsets = shared().offsets;
    const int coarse =
        (__popc(__ballot_sync(kAllLanes, offsets[lane_id() * kWarps].tiles <= tile)) - 1) * kWarps;
    return coarse +
           __popc(__ballot_sync(kAllLanes, lane_id() < kWarps && offsets[coarse + lane_id()].tiles <= tile)) -
           1;
  }

  /// The block's place in the next job. It turns with every job, so that small jobs run side by side.
  __device__ int next_rank() {
    rank_ = rank_ + 1 == gridDim.x ? 0 : rank_ + 1;
    return static_cast<int>(rank_);
  }
  __device__ int first_tile() { return warp_id() * static_cast<int>(gridDim.x) + next_rank(); }

  Reporter reporter_;
  unsigned rank_ = blockIdx.x;
  bool failed_ = false;
};

}  // namespace lockstep::gpu::metadata
