// How the GPU cuts a batch into work items. The lengths are on the device, so the kernel applies these rules
// itself. They change the speed and never the bits.
//
// An item is a tile of rows that share a KV head, and a run of segments. A sequence is cut into parts along
// its keys. With one part, an item writes its rows' output. With more, it leaves their states in a pool, for
// a second kernel to fold. The fold runs from the left, so only the first part can hold several segments.
#pragma once

#include "metadata/attention/grid.h"

namespace lockstep {

/// What the host settles before the launch.
struct SchedulePolicy {
  Grid grid;
  int tile_rows = 0;  ///< A power of two.
  int workers = 0;    ///< Thread blocks.
  Divisor by_workers;
  int pool_slots = 0;  ///< Row states that the workspace holds.
  int forced_parts = 0;
  int cached_keys = 0;  ///< How many keys, over all KV heads, stay in L2 together.
};

/// Most calls use none of the rarer arguments. The kernel has a copy of its planner that is compiled knowing
/// this.
inline bool is_ordinary(const AttentionProblem& p, const SchedulePolicy& policy) {
  return p.form == KeyForm::paged && p.chunk == 0 && policy.forced_parts == 0 && !p.tail_lens &&
         !p.mask_indptr && !p.cache_batch_idx && !p.cache_leftpad && !p.key_offsets && !p.query_offsets &&
         !p.table.wide && !p.cache_seqlens.wide && !p.cu_seqlens_q.wide;
}

/// Restates what is_ordinary found, as constants.
LOCKSTEP_HD void as_ordinary(AttentionProblem& p, SchedulePolicy& policy) {
  p.form = KeyForm::paged;
  p.key_part = KeyPart::all;
  p.chunk = policy.grid.chunk = policy.forced_parts = p.max_tail = 0;
  p.tail_lens = p.mask_indptr = p.cache_batch_idx = p.cache_leftpad = p.key_offsets = p.query_offsets =
      p.key_starts = {};
  p.table.wide = p.cache_seqlens.wide = p.cu_seqlens_q.wide = false;
  p.table.present = p.cache_seqlens.present = true;
}

/// A sequence before it is cut. Row r is query r / group and the KV head's query head r % group.
struct SequenceWork {
  Sequence sequence;
  Range keys;
  int rows = 0, tiles = 0;  ///< For each KV head.
  int longest = 0;          ///< About the blocks of its longest tile.
  int cost = 0;             ///< About the blocks of all its tiles.
};

LOCKSTEP_HD bool walks_tails(const AttentionProblem& p) {
  return p.tail_lens && p.key_part != KeyPart::listed;
}

LOCKSTEP_HD SequenceWork work_of(const AttentionProblem& p, const SchedulePolicy& policy, int b) {
  SequenceWork w{sequence_of(p, b)};
  const int queries = w.sequence.queries;
  w.keys = span_of(p, w.sequence, {0, queries});
  w.rows = queries * p.group;
  w.tiles = pieces(w.rows, policy.tile_rows);
  int longest = w.keys.size();
  if (p.left >= 0 && p.right >= 0) longest = lesser(longest, p.left + p.right + policy.tile_rows);
  if (p.chunk > 0) longest = lesser(longest, p.chunk);
  w.longest = pieces(longest, policy.grid.block);
  const int hidden = p.left < 0 && p.right >= 0 && !p.tail_lens ? queries / 2 : 0;
  const int64_t blocks =
      int64_t{w.tiles} * greater(pieces(longest - lesser(hidden, longest / 2), policy.grid.block), 1);
  constexpr int64_t kMaxCost = 1 << 26;  // The sum over a warp fits 32 bits.
  w.cost = static_cast<int>(lesser((blocks + (walks_tails(p) ? queries : 0)) * p.kv_heads, kMaxCost));
  return w;
}

/// The whole batch's load, in blocks.
struct BatchLoad {
  int share = 0;       ///< Of one worker.
  int item_limit = 0;  ///< The longest item that leaves the workers level, among items of like length.
  int segments = 0;    ///< About how many the whole batch has.
};

/// From the sums of `cost` and of tiles over all sequences and KV heads.
LOCKSTEP_HD BatchLoad load_of(const SchedulePolicy& policy, uint64_t cost, int tiles) {
  const auto blocks = static_cast<int>(lesser<uint64_t>(cost, 1 << 30));
  const int share = policy.by_workers.divide(blocks) + 1;
  const int waves = 1 + (tiles > policy.workers ? 1 : 0) + (tiles > 2 * policy.workers ? 1 : 0) +
                    (tiles > 3 * policy.workers ? 1 : 0);
  return {share, waves == 3 ? share / 3 : share >> (waves / 2),
          whole_pieces(blocks, whole_pieces(policy.grid.segment, policy.grid.block))};
}

/// Whether item `number` runs while too few others do to keep the memory busy.
LOCKSTEP_HD bool runs_in_sparse_wave(const SchedulePolicy& policy, const BatchLoad& load, int number) {
  const int left = load.segments - policy.by_workers.divide(number) * policy.workers;
  return -policy.workers < left && 8 * int64_t{left} <= 3 * policy.workers;
}

struct Cut {
  Range segments;
  int parts = 1;
  /// In a tree each query walks its own last blocks. The last `tail_parts` parts hold those, and spread them
  /// over the workers in tiles of only `tail_rows`.
  int tail_parts = 0, tail_rows = 0;
};

/// The cut that a sequence gets if the pool has room.
LOCKSTEP_HD Cut wanted_cut(const AttentionProblem& p, const SchedulePolicy& policy, const BatchLoad& load,
                           const SequenceWork& w) {
  Cut cut{policy.grid.segments_of(w.keys)};
  const int segments = cut.segments.size();
  // The tiles of a long causal prefill differ in length, and level the workers by themselves.
  const bool alike = w.tiles == 1 || 4 * int64_t{w.sequence.queries} <= w.keys.size();
  const int limit = alike ? load.item_limit : load.share;
  if (policy.forced_parts > 0) {
    cut.parts = greater(lesser(policy.forced_parts, segments), 1);
  } else if (w.longest > limit + limit / 8) {
    const int reached = greater(lesser(limit, w.longest) * policy.grid.block - policy.grid.segment / 2, 0);
    cut.parts = greater(cut.segments.end - policy.grid.segment_number(w.keys.begin + reached), 1);
  }
  if (walks_tails(p) && w.keys.end > w.sequence.listed.end && segments > 0) {
    const int queries = lesser(lesser(load.share, greater(load.share / 4, 8)), policy.tile_rows);
    if (queries * p.group < lesser(w.rows, policy.tile_rows)) {
      cut.tail_rows = queries * p.group;
      cut.tail_parts = lesser(cut.segments.end - policy.grid.segment_number(w.sequence.listed.end), segments);
      cut.parts = greater(cut.parts, lesser(cut.tail_parts + 1, segments));
    }
  }
  return cut;
}

/// The pool slots that a cut takes, held to a size whose sum over a warp fits 32 bits.
LOCKSTEP_HD int slots_of(const AttentionProblem& p, const SequenceWork& w, const Cut& cut) {
  return cut.parts > 1 ? static_cast<int>(lesser<int64_t>(int64_t{w.rows} * p.kv_heads * cut.parts, 1 << 24))
                       : 0;
}

/// With too few free slots, the first part folds more segments in place.
LOCKSTEP_HD Cut fit_cut(const AttentionProblem& p, const SequenceWork& w, Cut cut, int free_slots) {
  if (slots_of(p, w, cut) <= greater(free_slots, 0)) return cut;
  cut.parts = greater(free_slots / (w.rows * p.kv_heads), 1);
  if (cut.parts <= cut.tail_parts) cut = {cut.segments};
  return cut;
}

/// The passes over a batch. Workers take every sequence's first part, which can be long, before any of the
/// rest.
enum class Round : uint8_t { sizing, first_parts, other_parts, done };

LOCKSTEP_HD int tail_tiles(const SequenceWork& w, const Cut& cut) {
  return cut.tail_parts > 0 ? ceil_div(w.rows, cut.tail_rows) : 0;
}

LOCKSTEP_HD int items_in(Round round, const AttentionProblem& p, const SequenceWork& w, const Cut& cut) {
  const int whole_parts = cut.parts - cut.tail_parts;
  if (round == Round::first_parts) return whole_parts > 0 ? w.tiles * p.kv_heads : 0;
  return (greater(whole_parts - 1, 0) * w.tiles + cut.tail_parts * tail_tiles(w, cut)) * p.kv_heads;
}

struct WorkItem {
  int kv_head = 0, part = 0;
  Range rows, queries;
  Range keys;  ///< Holds every key that the rows see in the part.
};

/// Item `index` of a sequence's items in a round.
LOCKSTEP_HD WorkItem item_of(Round round, const AttentionProblem& p, const SchedulePolicy& policy,
                             const SequenceWork& w, const Cut& cut, int index) {
  WorkItem item;
  int tiles = w.tiles;
  int tile_rows = policy.tile_rows;
  if (round == Round::other_parts) {
    const int tail_items = cut.tail_parts * tail_tiles(w, cut) * p.kv_heads;
    if (index < tail_items) {
      tiles = tail_tiles(w, cut);
      tile_rows = cut.tail_rows;
    }
    item.part = cut.parts - 1 - (index < tail_items ? 0 : cut.tail_parts);
    if (index >= tail_items) index -= tail_items;
    const int earlier = index / (tiles * p.kv_heads);  // Later segments are larger, and go first.
    item.part -= earlier;
    index -= earlier * tiles * p.kv_heads;
  }
  int tile = 0;
  item.kv_head = index;
  if (tiles > 1) {  // The longest tiles first, over as many KV heads at a time as L2 holds.
    int heads = p.kv_heads;
    while (heads % 2 == 0 && int64_t{heads} * w.keys.size() > policy.cached_keys) heads /= 2;
    const int turn = index / heads;
    item.kv_head = turn / tiles * heads + index % heads;
    tile = tiles - 1 - turn % tiles;
  }
  item.rows = {tile * tile_rows, lesser((tile + 1) * tile_rows, w.rows)};
  item.queries = {p.by_group.divide(item.rows.begin), p.by_group.divide(item.rows.end - 1) + 1};
  item.keys = tiles > 1 ? span_of(p, w.sequence, item.queries) : w.keys;
  if (cut.parts > 1) {
    const int last = cut.segments.end - cut.parts + item.part;
    item.keys = item.keys.meet(
        {item.part > 0 ? policy.grid.segment_begin(last) : 0, policy.grid.segment_begin(last + 1)});
  }
  return item;
}

}  // namespace lockstep
