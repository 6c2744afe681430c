// The planning warp: takes work items, walks their blocks and looks up the keys' slots, ahead of the copiers.
#pragma once

#include "gpu/attention/scheduler.cuh"
#include "gpu/attention/walk.cuh"
#include "gpu/ptx/copy.cuh"

namespace lockstep::gpu::attention {

template <int kBlock>
class Planner {
 public:
  __device__ __forceinline__ explicit Planner(const Params& params)
      : params_(params), p_(params.problem), control_(Shared{params.shared}.control()) {}

  __device__ __forceinline__ void run() {
    Scheduler scheduler(params_);
    for (RingPosition slot;; slot.advance(kItemSlots)) {
      Item& item = control_.items[slot.index];
      control_.item(slot.index).empty.wait(slot.parity ^ 1);
      scheduler.fetch(item);
      arrive_as_warp(control_.item(slot.index).full);
      if (item.rows.empty()) break;
      TRACE(3);
      plan(item);
      scheduler.claim();
    }
    open_order();
    send_order({0, 0, 0, Step::stop});
  }

 private:
  static constexpr int kPerLane = kBlock / 32;
  /// How far ahead of the walk the page table is fetched, in keys.
  static constexpr int kLookahead = 512;

  __device__ __forceinline__ void plan(const Item& item) {
    Walk walk(params_, item);
    uint32_t first = Step::first;
    LoadStep step;
    prefetch_table(item, item.keys.begin, kLookahead + kBlock);
#pragma unroll 1
    do {
      step = walk.next();
      step.flags |= first;
      first = 0;
      int* slots = open_order().slots;
      if (step.has(Step::boxed)) {
        find_boxes(item, step, slots);
      } else if (p_.form == KeyForm::paged && step.owner == Step::kEveryQuery && !p_.mask_indptr &&
                 step.first < step.end) {
        find_paged_keys(item, step, slots);
      } else {
        find_keys(item, step, slots);
      }
      send_order(step);
      if (step.has(Step::first)) TRACE(4);
      if (p_.page_size < 16) prefetch_table(item, step.end + kLookahead, kBlock);
    } while (!step.has(Step::last));
  }

  __device__ __forceinline__ Order& open_order() {
    control_.order(ring_.index).empty.wait(ring_.parity ^ 1);
    return control_.orders[ring_.index];
  }

  __device__ __forceinline__ void send_order(const Step& step) {
    if (threadIdx.x == 0) control_.orders[ring_.index].step = step;
    arrive_as_warp(control_.order(ring_.index).full);
    ring_.advance(kOrderSlots);
  }

  __device__ __forceinline__ void prefetch_table(const Item& item, int first, int count) const {
    const int key = first + threadIdx.x * (count / 32);
    if (p_.form != KeyForm::paged || key >= lesser(item.keys.end, item.sequence.listed.end)) return;
    ptx::prefetch(p_.table.address(item.sequence.table_row,
                                   p_.by_page_size.divide(static_cast<int>(column_of(item.sequence, key)))));
  }

  [[nodiscard]] __device__ __forceinline__ int reported(int slot) const {
    if (slot == kNoSlot) report(params_, Fault::page);
    return slot;
  }

  __device__ __forceinline__ void find_boxes(const Item& item, const Step& step, int* slots) const {
    const int offset = threadIdx.x * params_.box_rows;
    if (offset < kBlock) slots[threadIdx.x] = reported(slot_of(p_, item.sequence, 0, step.begin + offset));
  }

  /// find_keys for the common case, with all its reads in flight at once.
  __device__ __forceinline__ void find_paged_keys(const Item& item, const LoadStep& step, int* slots) const {
    int found[kPerLane];
    int lowest = 0;
#pragma unroll
    for (int i = 0; i < kPerLane; ++i) {
      const int key = step.begin + i * 32 + threadIdx.x;
      const int nearest = lesser(greater(key, step.first), step.end - 1);
      const int slot = paged_slot(p_, item.sequence, nearest);
      lowest = lesser(lowest, slot);
      found[i] = key == nearest ? slot : kNoSlot;
    }
#pragma unroll
    for (int i = 0; i < kPerLane; ++i) slots[i * 32 + threadIdx.x] = found[i];
    if (lowest == kNoSlot) report(params_, Fault::page);
  }

  /// A key that no row sees becomes zeros, for a zero weight would keep a NaN.
  __device__ __forceinline__ void find_keys(const Item& item, const LoadStep& step, int* slots) const {
#pragma unroll 1
    for (int i = threadIdx.x; i < kBlock; i += 32) {
      const int key = step.begin + i;
      const bool seen = key >= step.first && key < step.end && (!p_.mask_indptr || is_unmasked(item, key));
      slots[i] = seen ? reported(slot_of(p_, item.sequence, step.owner, key)) : kNoSlot;
    }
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
