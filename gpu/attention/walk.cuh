// The steps of one work item, in order.
#pragma once

#include "gpu/attention/control.cuh"

namespace lockstep::gpu::attention {

struct LoadStep : Step {
  int first;  ///< The first key to count.
};

/// Blocks of listed keys are walked once. A block that reaches the tails is walked once for each query that
/// sees any of it. A step may be empty if it is the item's last.
class Walk {
 public:
  __device__ __forceinline__ Walk(const Params& params, const Item& item)
      : params_(params), item_(item), key_(item.keys.begin), query_(item.queries.begin) {}

  __device__ __forceinline__ LoadStep next() {
    const Grid& grid = params_.policy.grid;
    if (key_ + grid.block <= run_end_) {
      const int begin = key_;
      key_ += grid.block;
      return {{begin, key_, Step::kEveryQuery, run_flags_}, begin};
    }
    while (true) {
      const Range block = grid.block_at(key_);
      Range keys{key_, lesser(block.end, item_.keys.end)};
      int owner = Step::kEveryQuery;
      if (params_.problem.tail_lens && keys.end > item_.sequence.listed.end && !keys.empty()) {
        owner = query_++;
        keys = keys.meet(unmasked_query(params_.problem, item_.sequence, owner).visible);
      }
      if (owner == Step::kEveryQuery || query_ == item_.queries.end) {
        key_ = block.end;
        query_ = item_.queries.begin;
      }
      const bool last = key_ >= item_.keys.end && query_ == item_.queries.begin;
      if (keys.empty() && !last) continue;
      return {{block.begin, keys.end, owner, flags_of(block, keys, owner) | (last ? Step::last : 0)},
              keys.begin};
    }
  }

 private:
  __device__ __forceinline__ uint32_t flags_of(Range block, Range keys, int owner) {
    const Grid& grid = params_.policy.grid;
    uint32_t flags = 0;
    if (block.begin >= segment_end_) {
      flags = Step::opens_segment | (segment_end_ > 0 ? Step::closes_segment : 0);
      segment_end_ = grid.segment_at(block.begin).end;
    }
    if (owner != Step::kEveryQuery || keys.empty()) return flags | Step::masked;
    const auto fills = [&](Range range) {
      return range.begin <= block.begin && block.begin + grid.block <= range.end;
    };
    const bool boxed = params_.box_rows > 0 && starts_a_box(params_, item_.sequence, block.begin);
    if (fills(item_.boxable)) flags |= boxed ? Step::boxed : Step::whole;
    const Range unmasked = item_.common.meet(item_.keys);
    if (!fills(unmasked.meet(keys))) return flags | Step::masked;
    run_end_ = lesser(lesser(unmasked.meet(item_.boxable).end, item_.keys.end - 1), segment_end_);
    run_flags_ = flags & (Step::boxed | Step::whole);
    return flags;
  }

  const Params& params_;
  const Item& item_;
  int key_, query_;
  int segment_end_ = 0;
  /// Up to here the blocks need no mask, open no segment and are not the last.
  int run_end_ = 0;
  uint32_t run_flags_ = 0;
};

}  // namespace lockstep::gpu::attention
