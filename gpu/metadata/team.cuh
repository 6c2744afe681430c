// A CUDA grid as a team (metadata/transform/team.h).
//
// Blocks never wait for one another. Each repeats the surveys and scans, which cost one pass over the batch's
// lengths, and so knows before it writes whether the lengths are valid and where its rows belong. The first
// few blocks write the lists and the others the rows, so that neither kind of work delays the other.
#pragma once

#include "gpu/metadata/copy.cuh"
#include "gpu/metadata/reporter.cuh"

namespace lockstep::gpu::metadata {

using rules::Source;
using rules::Translation;
using rules::Violation;

class Team {
 public:
  static constexpr bool kOnHost = false;

  int step = static_cast<int>(blockIdx.y);

  __device__ Team(rules::ViolationRecord* flag, unsigned list_blocks)
      : reporter_{flag},
        lists_(blockIdx.x < list_blocks),
        peers_(lists_ ? list_blocks : gridDim.x - list_blocks),
        rank_(lists_ ? blockIdx.x : blockIdx.x - list_blocks) {}

  /// One warp's share of a row: kTileWidth entries of each copy, from entry `first` on.
  class Tile {
   public:
    __device__ Tile(Team& team, int first) : team_(team), first_(first) {}

    __device__ __forceinline__ void copy(const Source& source, const Translation& translation,
                                         const rules::Target& to) const {
      if (first_ >= source.count) return;
      const int from_size = source.input.wide ? 8 : 4;
      const int to_size = to.output.wide ? 8 : 4;
      const auto* data = static_cast<const char*>(source.input.data);
      const TileCopy job{source.input ? data + source.index(first_) * from_size : nullptr,
                         static_cast<char*>(to.output.data) +
                             to.output.index(team_.step, to.row, to.column + first_) * to_size,
                         static_cast<unsigned>(source.pitch * from_size),
                         lesser(source.count - first_, kTileWidth),
                         source.input.wide,
                         to.output.wide};
      if (!copy_tile(job, translation)) check(source, translation);
    }

    /// Reports this lane's invalid slots.
    __device__ __forceinline__ void check(const Source& source, const Translation& translation) const {
#pragma unroll 1
      for (int j = lane_id(); j < lesser(source.count - first_, kTileWidth); j += kLanes) {
        const Violation violation = translation.violation(source, first_ + j);
        if (violation.cause != rules::Cause::none) team_.report(violation);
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
    Team& team_;
    int first_;
  };

  /// Only notes whether anything is wrong, so that the checks need no branches and their loads overlap.
  template <class Rule>
  __device__ __forceinline__ auto measure_quietly(const Rule& rule) {
    quiet_ = true;
    const auto sizes = rule.measure(*this);
    quiet_ = false;
    return sizes;
  }

  /// After `measure`, the same in every thread of a step's blocks.
  [[nodiscard]] __device__ bool failed() const { return failed_ != 0; }

  __device__ __forceinline__ void report(const Violation& v) {
    failed_ = 1;
    if (!quiet_) reporter_.report(v);
  }

  __device__ __forceinline__ void need(const rules::Output& output, int64_t rows, int64_t columns) {
    if (output.present & ((rows > output.rows) | (columns > output.columns)))
      report(output.shortage(rows, columns));
  }

  __device__ __forceinline__ void put(const rules::Output& output, int64_t row, int64_t column,
                                      int64_t value) const {
    output.store(output.index(step, row, column), value);
  }

  /// Brings rows of int32 to the L2 cache, as far as it has room, from the warp that a survey needs last.
  template <class SourceOf>
  __device__ __forceinline__ void prefetch(int rows, SourceOf source_of) const {
    constexpr int kRoom = 1 << 22;
    if (warp_id() < kWarps - 1 || lists_ || step > 0) return;
    const int row = static_cast<int>(lane_id() * peers_ + rank_);
    if (row >= rows) return;
    const Source source = source_of(row);
    const auto begin =
        reinterpret_cast<uintptr_t>(static_cast<const int32_t*>(source.input.data) + source.index(0));
    const int count = lesser(source.count, kRoom >> (32 - __clz(rows - 1)));
    if (count >= 8) prefetch_to_l2((begin + 15) & ~uintptr_t{15}, (count - 4) / 4 * 16);
  }

  /// After a failure it visits nothing, as the lengths may be anything.
  template <class Sizes, class Visit>
  __device__ __forceinline__ Sizes survey(int n, Visit visit) {
    Sizes sizes;
    if (failed()) return sizes;
#pragma unroll 1
    for (unsigned i = threadIdx.x; i < static_cast<unsigned>(n); i += kThreads)
      visit(static_cast<int>(i), sizes);
    failed_ = combine_tallies(sizes, lesser(n / kLanes + 1, kWarps), failed()) ? 1 : 0;
    return sizes;
  }

  template <class Visit>
  __device__ __forceinline__ void each(int64_t n, Visit visit) {
    if (!lists_) return;
#pragma unroll 1
    for (int64_t i = int64_t{next_rank()} * kThreads + threadIdx.x; i < n; i += peers_ * kThreads) visit(i);
  }

  template <class Value, class Visit>
  __device__ __forceinline__ void scan(int n, Value value, Visit visit) {
    if (!lists_ || next_rank() != 0) return;
    int64_t before = 0;
#pragma unroll 1
    for (int64_t i = threadIdx.x; i - threadIdx.x <= n; i += kThreads) {
      scan_block({i < n ? static_cast<int64_t>(value(static_cast<int>(i))) : 0, 0, 0}, n - (i - threadIdx.x));
      if (i <= n) visit(static_cast<int>(i), before + shared().offsets[threadIdx.x].advance);
      before += shared().offsets[kThreads].advance;
    }
  }

  template <class Visit>
  __device__ __forceinline__ void table(int rows, int width, Visit visit) {
    if (lists_) return;
    const unsigned per_row = tiles_in(width);
    const unsigned tiles = rows * per_row;
#pragma unroll 1
    for (unsigned tile = first_tile(); tile < tiles; tile += peers_ * kWarps) {
      visit(static_cast<int>(tile / per_row), Tile(*this, static_cast<int>(tile % per_row) * kTileWidth));
    }
  }

  template <class GroupOf, class Visit>
  __device__ __forceinline__ void groups(int n, GroupOf group_of, Visit visit) {
    if (lists_) return;
    const Offsets* offsets = shared().offsets;
    Offsets before{};
    int tile = first_tile();
#pragma unroll 1
    for (int64_t base = 0; base < n; base += kThreads) {
      const int64_t item = base + threadIdx.x;
      const rules::Group group = item < n ? group_of(static_cast<int>(item)) : rules::Group{0};
      scan_block({group.advance, group.rows, group.rows * tiles_in(group.width)}, n - base);
#pragma unroll 1
      for (; tile < offsets[kThreads].tiles; tile += static_cast<int>(peers_) * kWarps) {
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
    rank_ = rank_ + 1 == peers_ ? 0 : rank_ + 1;
    return static_cast<int>(rank_);
  }
  __device__ int first_tile() { return warp_id() * static_cast<int>(peers_) + next_rank(); }

  Reporter reporter_;
  bool lists_;
  unsigned peers_, rank_;  ///< The blocks with this one's kind of work, and its place among them.
  int failed_ = 0;         ///< As a bool it would cost three more instructions in each check.
  bool quiet_ = false;
};

}  // namespace lockstep::gpu::metadata
