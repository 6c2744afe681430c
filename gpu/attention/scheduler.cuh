// Finds a block's next work item. Every block applies the rules of metadata/attention/schedule.h to the whole
// batch, 32 sequences at a time, so no kernel has to run first.
#pragma once

#include "gpu/attention/item.cuh"

namespace lockstep::gpu::attention {

/// Run by one warp. Each lane holds one sequence of the 32 in hand.
class Scheduler {
 public:
  __device__ __forceinline__ explicit Scheduler(const Params& params) : params_(params) {}

  /// Asks for the next item's number. The answer is not needed until `fetch`.
  __device__ __forceinline__ void claim() {
    if (threadIdx.x == 0) claimed_ = atomicAdd(&params_.header->claimed, 1);
  }

  __device__ __forceinline__ void fetch(Item& item) {
    find(item);
    settle();
  }

  /// Writes the claimed item, and nothing else. A block's first item is given by its own number.
  __device__ __forceinline__ void find(Item& item) {
    const int claimed = uniform(claimed_);
    const int number = claimed < 0 ? blockIdx.x : gridDim.x + claimed;
    while (round_ != Round::done && number >= items_.total) take_more();
    if (round_ == Round::done) {
      if (threadIdx.x == 0) item.rows = {};
    } else if (number >= items_.before && number < items_.before + own_items_) {
      describe(item, number - items_.before);
    }
  }

  /// Tells the workspace what `find` has found.
  __device__ __forceinline__ void settle() {
    if (faults_ > 1) atomicOr(&params_.header->faults, faults_ & ~1U);
    if (round_ != Round::done || threadIdx.x != 0) return;
    // Each item is followed by one claim, so this is the last claim of all.
    if (claimed_ == items_.total - 1) params_.header->claimed = 0;
    if (blockIdx.x == 0) params_.header->split_rows = split_rows_.total;
  }

 private:
  /// A larger batch's load is judged from this many of its sequences.
  static constexpr int kSamples = 64;

  /// A running sum over the sequences so far.
  struct Sum {
    int before = 0;  ///< This lane's sequence.
    int total = 0;

    __device__ __forceinline__ void add(int value) {
      int through = value;
#pragma unroll
      for (int distance = 1; distance < 32; distance *= 2) {
        const int earlier = __shfl_up_sync(kAllLanes, through, distance);
        if (threadIdx.x >= distance) through += earlier;
      }
      before = total + through - value;
      total += __shfl_sync(kAllLanes, through, 31);
    }
  };

  __device__ __forceinline__ void take_more() {
    const AttentionProblem& p = params_.problem;
    const bool in_hand = p.batch <= 32;  // Then nothing is worked out twice.
    if (next_ >= p.batch) {
      if (round_ == Round::sizing) {
        load_ = load_of(params_.policy, cost_, tiles_);
        round_ = Round::first_parts;
      } else if (round_ == Round::first_parts && has_other_parts_) {
        round_ = Round::other_parts;
      } else {
        round_ = Round::done;
        return;
      }
      next_ = 0;
      if (!in_hand) slots_ = split_rows_ = {};
    }
    const bool samples = round_ == Round::sizing && p.batch > kSamples;
    if (round_ == Round::sizing || !in_hand) {
      const int index = next_ + static_cast<int>(threadIdx.x);
      const int b = samples ? index * p.batch / kSamples : index;
      work_ = work_of(p, params_.policy, lesser(b, p.batch - 1));
      if (b >= p.batch) work_.rows = work_.tiles = work_.cost = 0, work_.keys = {};
      faults_ |= 1U << static_cast<int>(work_.sequence.fault);
    }
    next_ += 32;
    if (round_ == Round::sizing) return add_to_load(samples);
    if (round_ == Round::first_parts || !in_hand) cut_sequences();
    own_items_ = items_in(round_, p, work_, cut_);
    items_.add(own_items_);
  }

  /// A sample leaves out its largest cost. Too low a load only splits more than it must.
  __device__ __forceinline__ void add_to_load(bool samples) {
    const int batch = params_.problem.batch;
    const auto cost = static_cast<unsigned>(work_.cost);
    cost_ += __reduce_add_sync(kAllLanes, cost) - (samples ? __reduce_max_sync(kAllLanes, cost) : 0);
    tiles_ += __reduce_add_sync(kAllLanes, work_.tiles * params_.problem.kv_heads);
    if (!samples || next_ < kSamples) return;
    cost_ = cost_ * batch * (kSamples + 2) / (kSamples * kSamples);
    tiles_ = static_cast<int>(lesser<int64_t>(int64_t{tiles_} * batch / kSamples, 1 << 30));
    next_ = batch;
  }

  __device__ __forceinline__ void cut_sequences() {
    const AttentionProblem& p = params_.problem;
    cut_ = wanted_cut(p, params_.policy, load_, work_);
    if (!__any_sync(kAllLanes, cut_.parts > 1 || cut_.tail_parts > 0)) return;
    has_other_parts_ = true;
    const int wanted = slots_of(p, work_, cut_);
    const int all_wanted = __reduce_add_sync(kAllLanes, wanted);
    const int free_slots = params_.policy.pool_slots - slots_.total;
    if (all_wanted > free_slots) {  // Each gets its share, rounded down.
      const int share = free_slots >= 16 ? 16 * wanted / ceil_div(all_wanted, free_slots / 16) : 0;
      cut_ = fit_cut(p, work_, cut_, share);
    }
    slots_.add(slots_of(p, work_, cut_));
    split_rows_.add(cut_.parts > 1 ? work_.rows * p.kv_heads : 0);
  }

  __device__ __forceinline__ void describe(Item& item, int index) const {
    const AttentionProblem& p = params_.problem;
    const WorkItem work_item = item_of(round_, p, params_.policy, work_, cut_, index);
    static_cast<WorkItem&>(item) = work_item;
    item.sequence = work_.sequence;
    item.common = common_to(p, work_.sequence, work_item.queries);
    item.boxable = p.mask_indptr ? Range{} : work_.keys.meet(work_.sequence.listed);
    item.sparse = runs_in_sparse_wave(params_.policy, load_, items_.before + index);
    item.parts = cut_.parts;
    item.slot_stride = work_.rows * p.kv_heads;
    item.slot = slots_.before + work_item.part * work_.rows * p.kv_heads + work_item.kv_head * work_.rows;
    item.split_row = split_rows_.before + work_item.kv_head * work_.rows;
  }

  const Params& params_;
  uint64_t cost_ = 0;
  int tiles_ = 0;
  BatchLoad load_;
  int claimed_ = -1;
  uint32_t faults_ = 0;  ///< A bit for each Fault met, and bit 0 for none.
  Round round_ = Round::sizing;
  bool has_other_parts_ = false;
  int next_ = 0;  ///< The first sequence not yet taken in this round.
  SequenceWork work_;
  Cut cut_;
  int own_items_ = 0;
  Sum items_, slots_, split_rows_;
};

}  // namespace lockstep::gpu::attention
