// The planning warp: takes work items, walks their blocks and looks up the keys' slots, ahead of the copiers.
#pragma once

#include "gpu/attention/scheduler.cuh"
#include "gpu/attention/walk.cuh"
#include "gpu/ptx/copy.cuh"

namespace lockstep::gpu::attention {

template <HeadClass kClass>
class Planner {
 public:
  __device__ __forceinline__ explicit Planner(const Params& params)
      : params_(params), p_(params.problem), control_(Shared::control()) {}

  __device__ __forceinline__ void run() {
    Scheduler scheduler(params_);
#pragma unroll 1
    for (RingPosition slot;; slot.advance(kItemSlots)) {
      Item& item = control_.items[slot.index];
      control_.item(slot.index).empty.sleep_until(slot.parity ^ 1);
      scheduler.fetch(item);
      arrive_as_warp(control_.item(slot.index).full);
      if (uniform(item.rows.size()) == 0) break;
      plan(item, scheduler);
    }
    open_order();
    send_order({0, 0, 0, Step::stop}, 0);
  }

 private:
  static constexpr int kBlock = shape_of(kClass).block;
  static constexpr int kPerLane = kBlock / 32;
  /// How far ahead of the walk the page table is fetched, in keys.
  static constexpr int kLookahead = 384;

  /// Q's buffer is the last to come free, so Q follows the first block.
  __device__ __forceinline__ void plan(const Item& item, Scheduler& scheduler) {
    Walk walk(params_, item);
    prefetch_table(item, item.keys.begin, kLookahead + kBlock);
    if (p_.tail_lens) prefetch_tails(item);
#pragma unroll 1
    for (uint32_t first = Step::first;; first = 0) {
      LoadStep step = walk.next();
      step.flags = uniform(step.flags | first);
      if (step.has(Step::last)) scheduler.claim();
      order_keys(item, step);
      if (first != 0) order_queries(item);
      if (step.has(Step::last)) return;
    }
  }

  __device__ __forceinline__ void order_keys(const Item& item, LoadStep step) {
    int* slots = open_order().slots;
    bool whole = false;
    if (step.has(Step::boxed)) {
      find_boxes(item, step, slots);
    } else if (p_.form == KeyForm::paged && p_.page_size == 1 && step.has(Step::whole)) {
      whole = copy_table(item, step, slots);
    } else if (p_.form == KeyForm::paged && !p_.mask_indptr) {
      whole = find_paged_keys(item, step, slots);
    } else {
      whole = find_keys(item, step, slots);
    }
    step.flags = (step.flags & ~Step::whole) | (whole ? Step::whole : 0);
    send_order(step, item.kv_head);
    if (!step.has(Step::boxed)) prefetch_table(item, step.end + kLookahead, kBlock);
  }

  __device__ __forceinline__ void order_queries(const Item& item) {
    open_order().first_row = item.rows.begin - item.queries.begin * p_.group;
    send_order(
        {item.sequence.index, item.sequence.row(p_, item.queries.begin), item.rows.size(), Step::queries},
        item.kv_head);
  }

  __device__ __forceinline__ Order& open_order() {
    control_.order(ring_.index).empty.sleep_until(ring_.parity ^ 1);
    return control_.orders[ring_.index];
  }

  __device__ __forceinline__ void send_order(const Step& step, int kv_head) {
    __syncwarp();
    if (ptx::elect_one()) {
      control_.orders[ring_.index].step = step;
      control_.orders[ring_.index].kv_head = kv_head;
      control_.order(ring_.index).full.arrive();
    } else {
      control_.order(ring_.index).full.stand_by();
    }
    ring_.advance(kOrderSlots);
  }

  __device__ __forceinline__ void prefetch_table(const Item& item, int first, int count) const {
    const int key = first + threadIdx.x * (count / 32);
    if (p_.form != KeyForm::paged || key >= lesser(item.keys.end, item.sequence.listed.end)) return;
    ptx::prefetch(p_.table.address(item.sequence.table_row,
                                   p_.by_page_size.divide(static_cast<int>(column_of(item.sequence, key)))));
  }

  __device__ __forceinline__ void prefetch_tails(const Item& item) const {
    const int token =
        item.sequence.first_token + lesser<int>(item.queries.begin + threadIdx.x, item.queries.end - 1);
    ptx::prefetch(p_.tail_lens.address(token, 0));
    ptx::prefetch(p_.tail_slots.address(token, 0));
  }

  [[nodiscard]] __device__ __forceinline__ int reported(int slot) const {
    if (slot == kNoSlot) report(params_, Fault::page);
    return slot;
  }

  __device__ __forceinline__ void find_boxes(const Item& item, const Step& step, int* slots) const {
    const int offset = lesser<int>(threadIdx.x * params_.box_rows, kBlock - params_.box_rows);
    const int slot = reported(slot_of(p_, item.sequence, 0, step.begin + offset));
    const Place place = slot != kNoSlot ? place_of_slot(p_, slot) : Place{-1, 0};
    reinterpret_cast<int2*>(slots)[threadIdx.x] = {place.page, place.offset};
  }

  /// With pages of one slot, a whole block's slots stand in the table. Returns whether all are in the cache.
  __device__ __forceinline__ bool copy_table(const Item& item, const Step& step, int* slots) const {
    const int64_t column = column_of(item.sequence, step.begin) + threadIdx.x;
    int64_t entries[kPerLane];
#pragma unroll
    for (int i = 0; i < kPerLane; ++i) entries[i] = p_.table.at(item.sequence.table_row, column + 32 * i);
    bool valid = true;
#pragma unroll
    for (int i = 0; i < kPerLane; ++i) {
      const bool inside = static_cast<uint64_t>(entries[i]) < static_cast<uint32_t>(p_.pages);
      slots[i * 32 + threadIdx.x] = inside ? static_cast<int>(entries[i]) : kNoSlot;
      valid &= inside;
    }
    if (!valid) report(params_, Fault::page);
    return __all_sync(kAllLanes, valid);
  }

  /// find_keys for the common case, with the reads of the table in flight at once, and then those of a tail.
  /// Returns whether every key has a slot.
  __device__ __forceinline__ bool find_paged_keys(const Item& item, const LoadStep& step, int* slots) const {
    const Sequence& sequence = item.sequence;
    int found[kPerLane];
#pragma unroll
    for (int i = 0; i < kPerLane; ++i) found[i] = kNoSlot;
    int lowest = 0;
    const auto look_up = [&](Range keys, const auto& slot_of_key) {
      if (keys.empty()) return;
#pragma unroll
      for (int i = 0; i < kPerLane; ++i) {
        const int key = step.begin + i * 32 + threadIdx.x;
        const int nearest = lesser(greater(key, keys.begin), keys.end - 1);
        const int slot = slot_of_key(nearest);
        lowest = lesser(lowest, slot);
        found[i] = key == nearest ? slot : found[i];
      }
    };
    const int tail_begin = p_.tail_lens ? sequence.listed.end : step.end;
    look_up({step.first, lesser(step.end, tail_begin)},
            [&](int key) { return paged_slot(p_, sequence, key); });
    look_up({greater(step.first, tail_begin), step.end},
            [&](int key) { return tail_slot(p_, sequence, step.owner, key); });
#pragma unroll
    for (int i = 0; i < kPerLane; ++i) slots[i * 32 + threadIdx.x] = found[i];
    if (lowest == kNoSlot) report(params_, Fault::page);
    return __all_sync(kAllLanes, lowest != kNoSlot) && step.end - step.first == kBlock;
  }

  /// A key that no row sees becomes zeros, for a zero weight would keep a NaN.
  __device__ __forceinline__ bool find_keys(const Item& item, const LoadStep& step, int* slots) const {
    bool whole = true;
#pragma unroll 1
    for (int i = threadIdx.x; i < kBlock; i += 32) {
      const int key = step.begin + i;
      const bool seen = key >= step.first && key < step.end && (!p_.mask_indptr || is_unmasked(item, key));
      slots[i] = seen ? reported(slot_of(p_, item.sequence, step.owner, key)) : kNoSlot;
      whole &= slots[i] != kNoSlot;
    }
    return __all_sync(kAllLanes, whole);
  }

  [[nodiscard]] __device__ __forceinline__ bool is_unmasked(const Item& item, int key) const {
#pragma unroll 1
    for (int i = item.queries.end - 1; i >= item.queries.begin; --i) {
      if (masked_query(p_, item.sequence, i).sees(key)) return true;
    }
    return false;
  }

  const Params& params_;
  const AttentionProblem& p_;
  Control& control_;
  RingPosition ring_;
};

}  // namespace lockstep::gpu::attention
