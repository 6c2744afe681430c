// One item in the latent form. The first warpgroup computes the weights, and each does half of the output's
// columns.
//
// A stage has a front half, on K's channel, and a back half, on V's. Each warpgroup holds the half with its
// own columns until its second product ends, and releases the other as early as it can.
#pragma once

#include "gpu/attention/handover.cuh"
#include "gpu/attention/output.cuh"
#include "gpu/attention/products.cuh"
#include "gpu/attention/warpgroup.cuh"

namespace lockstep::gpu::attention {

template <DType kType>
class ByColumns {
  static constexpr HeadClass kClass = HeadClass::latent;

 public:
  __device__ __forceinline__ ByColumns(const Params& params, Warpgroup<kClass>& group, const Item& item)
      : params_(params),
        group_(group),
        item_(item),
        products_(group.index),
        out_(params, group.index, group.o) {}

  __device__ __forceinline__ void run() {
    const bool scores = group_.index == 0;
    rows_.describe(params_, item_, 0);
    if (scores) group_.wait_for_queries();
    do {
      Softmax<kBlock>::Weights weights;
      group_.wait_for(group_.keys());
      if (scores) {
        compute_weights(weights);
      } else {
        receive_weights(weights);
      }
      if (softmax_.raised && !step_.has(Step::opens_segment)) out_.scale(softmax_.shrink);
      products_.start_output(group_.o, weights, group_.ring.index, step_.has(Step::opens_segment));
      finish_product<0>(group_.o);
      ptx::pin(weights);
      release(scores ? group_.keys() : group_.values());
      group_.ring.advance(params_.shared.stages);
    } while (!step_.has(Step::last));
    out_.write(rows_, out_.plan_end(item_, rows_, softmax_.own_segment()));
  }

 private:
  static constexpr int kBlock = shape_of(kClass).block, kColumns = geometry_of(kClass).columns();

  __device__ __forceinline__ void compute_weights(Softmax<kBlock>::Weights& weights) {
    Softmax<kBlock>::Scores s;
    Seen<kBlock> seen;
    products_.template start_scores<0, kColumns>(s, group_.ring.index);
    group_.wait_for(group_.values());
    products_.template start_scores<kColumns>(s, group_.ring.index);
    step_ = group_.step();
    if (step_.has(Step::masked)) seen.find(params_.problem, item_, rows_, step_);
    finish_product<0>(s);
    release(group_.values());
    release(group_.queries(), step_.has(Step::last));
    to_scores<kBlock>(params_.problem, rows_, step_, seen, s);
    softmax_.raised = false;
    const bool unusual = softmax_.measure(rows_, s) | step_.has(Step::opens_segment);
    softmax_.template exponentiate<false>(rows_, unusual ? softmax_.raise(rows_, step_, s) : rows_.factor, s);
    softmax_.template round<kType>(s, weights);
    Handover<kBlock>{group_.ring.index}.send(weights, softmax_);
    if (step_.has(Step::closes_segment)) out_.fold_away(rows_, softmax_.closed);
  }

  /// A fold need not wait for the weights.
  __device__ __forceinline__ void receive_weights(Softmax<kBlock>::Weights& weights) {
    step_ = group_.step();
    release(group_.keys());
    if (step_.has(Step::closes_segment)) out_.fold_away(rows_, softmax_.own_segment());
    group_.wait_for(group_.values());
    Handover<kBlock>{group_.ring.index}.receive(weights, softmax_);
  }

  const Params& params_;
  Warpgroup<kClass>& group_;
  const Item& item_;
  Products<kClass, kType> products_;
  Output<kClass, kType> out_;
  Rows rows_;
  Step step_;
  Softmax<kBlock> softmax_;
};

}  // namespace lockstep::gpu::attention
