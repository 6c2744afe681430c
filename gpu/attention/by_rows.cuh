// One item on one warpgroup that has its own rows: every head class but the latent.
//
// A block's softmax runs while the tensor cores do the previous block's second product, and the two
// warpgroups take turns at them. Whatever needs no scores is done while the first product runs.
#pragma once

#include "gpu/attention/output.cuh"
#include "gpu/attention/products.cuh"
#include "gpu/attention/softmax.cuh"
#include "gpu/attention/warpgroup.cuh"

namespace lockstep::gpu::attention {

template <HeadClass kClass, DType kType>
class ByRows {
 public:
  /// `both` warpgroups have rows in the item.
  __device__ __forceinline__ ByRows(const Params& params, Warpgroup<kClass>& group, const Item& item,
                                    bool both)
      : params_(params),
        group_(group),
        item_(item),
        both_(both),
        products_(group.index),
        out_(params, group.index, group.o) {}

  __device__ __forceinline__ void run() {
    group_.wait_for(group_.keys());
    group_.wait_for_queries();
    products_.load_queries();
    if constexpr (kHoldsQ) release(group_.queries());
    products_.start_scores(s_, group_.ring.index);
    rows_.describe(params_, item_, group_.index * kWarpgroupRows);
    read_step();
    finish_product<0>(s_);
    for (Progress progress = Progress::multiplied;;) {
      take_block(progress);
      if (step_.has(Step::last)) break;
      progress = rows_.form == Form::capped ? take_plain_blocks<true>() : take_plain_blocks<false>();
    }
    start_output();
    const auto ending = out_.plan_end(item_, rows_, softmax_.own_segment());
    finish_output(true);
    out_.write(rows_, ending);
  }

 private:
  static constexpr int kBlock = shape_of(kClass).block;
  static constexpr bool kHoldsQ = Products<kClass, kType>::kHoldsQ;

  /// How far a block has come.
  enum Progress : int { multiplied, released, measured };

  /// Takes any block to its weights, and readies the output for them.
  __device__ __forceinline__ void take_block(Progress progress) {
    release(group_.keys(), progress == Progress::multiplied);
    if constexpr (!kHoldsQ) release(group_.queries(), step_.has(Step::last));
    bool unusual = true;
    if (progress != Progress::measured) {
      to_scores<kBlock>(params_.problem, rows_, step_, seen_, s_);
      unusual = softmax_.measure(rows_, s_) | step_.has(Step::opens_segment);
    }
    softmax_.raised = false;
    weigh<false>(unusual ? softmax_.raise(rows_, step_, s_) : rows_.factor, !step_.has(Step::first));
    if (!softmax_.raised) return;
    if (step_.has(Step::closes_segment)) out_.fold_away(rows_, softmax_.closed);
    if (!step_.has(Step::opens_segment)) out_.scale(softmax_.shrink);
  }

  /// Most blocks need no mask and leave the maxima as they are. They stay in this loop, and take no other
  /// branch. Returns at the first that does not.
  template <bool kCapped>
  __device__ __forceinline__ Progress take_plain_blocks() {
    while (true) {
      group_.wait_for(group_.keys());
      if (both_) ptx::named_sync<2 * kWarpgroup>(kFirstTurn + group_.index);
      const uint32_t flags = Shared::control().steps[group_.ring.index].flags;
      products_.start_scores(s_, group_.ring.index);
      start_output();
      if (both_) ptx::named_arrive<2 * kWarpgroup>(kSecondTurn - group_.index);
      step_.flags = 0;
      if (__any_sync(kAllLanes, (flags & (Step::masked | Step::opens_segment | Step::last)) != 0 ||
                                    rows_.form == Form::other)) {
        read_step();
        finish_product<1>(s_);
        return Progress::multiplied;
      }
      finish_product<1>(s_);
      release(group_.keys());
      if (kCapped ? softmax_.measure_for_cap(rows_, s_) : softmax_.measure(rows_, s_))
        return kCapped ? Progress::released : Progress::measured;
      weigh<kCapped>(rows_.factor, true);
    }
  }

  /// Turns scores into weights, once the previous ones are used, and moves on to the next stage.
  template <bool kCapped>
  __device__ __forceinline__ void weigh(const Factors& factors, bool has_previous) {
    finish_output(has_previous);
    values_ = group_.ring;
    group_.ring.advance(params_.shared.stages);
    softmax_.template exponentiate<kCapped>(rows_, factors, s_);
    softmax_.template round<kType>(s_, weights_);
  }

  __device__ __forceinline__ void read_step() {
    step_ = group_.step();
    if (step_.has(Step::masked)) seen_.find(params_.problem, item_, rows_, step_);
  }

  __device__ __forceinline__ void start_output() {
    Shared::control().v(values_.index).full.wait(values_.parity);
    products_.start_output(group_.o, weights_, values_.index, step_.has(Step::opens_segment));
  }

  __device__ __forceinline__ void finish_output(bool was_started) {
    finish_product<0>(group_.o);
    ptx::pin(weights_);
    release(Shared::control().v(values_.index), was_started);
  }

  const Params& params_;
  Warpgroup<kClass>& group_;
  const Item& item_;
  bool both_;
  Products<kClass, kType> products_;
  Output<kClass, kType> out_;
  Rows rows_;
  Step step_;
  Seen<kBlock> seen_;
  Softmax<kBlock> softmax_;
  typename Softmax<kBlock>::Scores s_;
  typename Softmax<kBlock>::Weights weights_;
  RingPosition values_;  ///< The stage that `weights_` belong to.
};

}  // namespace lockstep::gpu::attention
