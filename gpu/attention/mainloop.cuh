// The computing warpgroups: both matrix products and the softmax between them, for every variant and mode.
#pragma once

#include "gpu/attention/handover.cuh"
#include "gpu/attention/output.cuh"
#include "gpu/attention/products.cuh"
#include "gpu/attention/tile_copy.cuh"

namespace lockstep::gpu::attention {

template <HeadClass kClass, DType kType>
class Mainloop {
 public:
  __device__ __forceinline__ Mainloop(const Params& params, int warpgroup)
      : params_(params),
        control_(Shared{params.shared}.control()),
        warpgroup_(warpgroup),
        products_(params.shared, warpgroup) {}

  __device__ __forceinline__ void run() {
    if (warpgroup_ == 1) ptx::named_arrive<2 * kWarpgroup>(kLatent ? kWeightsEmpty : kFirstTurn);
    for (RingPosition slot;; slot.advance(kItemSlots)) {
      control_.item(slot.index).full.wait(slot.parity);
      const Item& item = control_.items[slot.index];
      const int rows = uniform(item.rows.size());
      if (rows == 0) return;
      if constexpr (kLatent) {
        attend_by_columns(item);
      } else if (rows > warpgroup_ * kWarpgroupRows) {
        attend_by_rows(item, rows > kWarpgroupRows);
      } else {
        sit_out();
      }
      release(control_.item(slot.index));
    }
  }

 private:
  static constexpr Geometry kGeometry = geometry_of(kClass);
  static constexpr bool kLatent = kGeometry.latent;
  static constexpr int kBlock = kGeometry.shape.block, kKeyWidth = kGeometry.shape.key_width;
  static constexpr int kColumns = kGeometry.columns();
  static constexpr int kKBytes = kGeometry.k_bytes(), kVBytes = kGeometry.v_bytes();
  using Scores = typename Softmax<kBlock>::Scores;
  using Weights = typename Softmax<kBlock>::Weights;
  using Out = Output<kClass, kType>;

  /// Each warpgroup has its own rows.
  __device__ __forceinline__ void attend_by_rows(const Item& item, bool both) {
    Softmax<kBlock> softmax;
    Out out(params_, warpgroup_);
    Scores s;
    Weights weights;

    wait_for_queries();
    wait_for_keys();
    products_.start_scores(s, ring_.index);
    Step step = read_step();
    const Rows rows(params_, item, warpgroup_ * kWarpgroupRows);
    finish_product<0>(s);
    release_keys(step);
    if (rows.transformed || params_.problem.mask_indptr) {
      take_blocks<Form::general>(item, rows, both, step, s, softmax, weights, out);
    } else if (rows.thin) {
      take_blocks<Form::thin>(item, rows, both, step, s, softmax, weights, out);
    } else {
      take_blocks<Form::plain>(item, rows, both, step, s, softmax, weights, out);
    }
    control_.v(ring_.index).full.wait(ring_.parity);
    products_.start_output(out.o, weights, ring_.index, step);
    finish_product<0>(out.o);
    release(control_.v(ring_.index));
    ring_.advance(params_.shared.stages);
    out.finish(item, rows, softmax.open, 0);
  }

  /// From the first block's scores to the last block's weights. A block's softmax runs while the tensor cores
  /// do the previous block's second product, and the two warpgroups take turns at them.
  template <Form kForm>
  __device__ __forceinline__ void take_blocks(const Item& item, const Rows& rows, bool both, Step& step,
                                              Scores& s, Softmax<kBlock>& softmax, Weights& weights,
                                              Out& out) {
    softmax.template take<kForm>(params_.problem, item, rows, step, s);
    softmax.template round<kType>(s, weights);
    while (!step.has(Step::last)) {
      const Step previous = step;
      const RingPosition values = ring_;
      ring_.advance(params_.shared.stages);
      wait_for_keys();
      if (both) ptx::named_sync<2 * kWarpgroup>(kFirstTurn + warpgroup_);
      products_.start_scores(s, ring_.index);
      step = read_step();
      control_.v(values.index).full.wait(values.parity);
      products_.start_output(out.o, weights, values.index, previous);
      if (both) ptx::named_arrive<2 * kWarpgroup>(kSecondTurn - warpgroup_);
      finish_product<1>(s);
      release_keys(step);
      softmax.template take<kForm>(params_.problem, item, rows, step, s);
      finish_product<0>(out.o);
      ptx::pin(weights);
      release(control_.v(values.index));
      softmax.template round<kType>(s, weights);
      prepare(out, item, rows, softmax, step);
    }
  }

  /// The latent form. The first warpgroup computes the weights, and each does half of the output columns.
  __device__ __forceinline__ void attend_by_columns(const Item& item) {
    const Rows rows(params_, item, 0);
    const Handover<kBlock> handover{Shared{params_.shared}};
    const bool general = rows.transformed || params_.problem.mask_indptr;
    Softmax<kBlock> softmax;
    Out out(params_, warpgroup_);
    wait_for_queries();
    Step step;
    do {
      Weights weights;
      wait_for_keys();
      if (warpgroup_ == 0) {
        Scores s;
        products_.start_scores(s, ring_.index);
        step = read_step();
        finish_product<0>(s);
        if (step.has(Step::last)) release(control_.q());
        if (general) {
          softmax.template take<Form::general>(params_.problem, item, rows, step, s);
        } else {
          softmax.template take<Form::plain>(params_.problem, item, rows, step, s);
        }
        softmax.template round<kType>(s, weights);
        handover.send(weights, softmax);
      } else {
        step = read_step();
        if (step.has(Step::last)) release(control_.q());
        handover.receive(weights, softmax, step);
      }
      prepare(out, item, rows, softmax, step);
      products_.start_output(out.o, weights, ring_.index, step);
      finish_product<0>(out.o);
      ptx::pin(weights);
      release(control_.k(ring_.index));
      ring_.advance(params_.shared.stages);
    } while (!step.has(Step::last));
    out.finish(item, rows, softmax.open, warpgroup_ * kColumns);
  }

  /// The second warpgroup, when a tile has no rows for it, keeps the rings turning and may widen e4m3.
  __device__ __forceinline__ void sit_out() {
    for (bool last = false; !last; ring_.advance(params_.shared.stages)) {
      Step step{};
#pragma unroll 1
      for (int is_value = 0; is_value < 2; ++is_value) {
        Channel& channel = is_value != 0 ? control_.v(ring_.index) : control_.k(ring_.index);
        (params_.idle_group_widens ? channel.landed : channel.full).wait(ring_.parity);
        if (is_value == 0) step = read_step();
        if (params_.idle_group_widens) widen(channel, is_value != 0);
        release(channel);
      }
      last = step.has(Step::last);
      if (step.has(Step::first)) {
        wait_for_queries();
        release(control_.q());
      }
    }
  }

  /// Where K and V are as wide, they share one copy of the code.
  __device__ __forceinline__ void widen(Channel& channel, bool is_value) const {
    const uint32_t tile = Shared::address(is_value ? params_.shared.values + ring_.index * kVBytes
                                                   : params_.shared.keys + ring_.index * kKBytes);
    if (kKeyWidth == kColumns || is_value) {
      TileCopy<kBlock, kColumns>::template widen<kType, kWarpgroup>(tile, fresh_thread() % kWarpgroup);
    } else {
      TileCopy<kBlock, kKeyWidth>::template widen<kType, kWarpgroup>(tile, fresh_thread() % kWarpgroup);
    }
    arrive_as_warp(channel.full);
  }

  __device__ __forceinline__ static void release(Channel& channel) { arrive_as_warp(channel.empty); }

  __device__ __forceinline__ void release_keys(const Step& step) {
    release(control_.k(ring_.index));
    if (step.has(Step::last)) release(control_.q());
  }

  __device__ __forceinline__ void wait_for_keys() { control_.k(ring_.index).full.wait(ring_.parity); }

  __device__ __forceinline__ Step read_step() {
    Step step = control_.steps[ring_.index];
    step.flags = uniform(step.flags);
    return step;
  }

  __device__ __forceinline__ void wait_for_queries() {
    control_.q().full.wait(q_parity_);
    q_parity_ ^= 1;
  }

  /// Readies the output for the weights of `step`.
  __device__ __forceinline__ static void prepare(Out& out, const Item& item, const Rows& rows,
                                                 const Softmax<kBlock>& softmax, const Step& step) {
    if (!softmax.raised) return;
    if (step.has(Step::closes_segment)) out.fold_away(item, rows, softmax.closed);
    if (!step.has(Step::opens_segment)) out.scale(softmax.shrink);
  }

  const Params& params_;
  Control& control_;
  int warpgroup_;
  Products<kClass, kType> products_;
  RingPosition ring_;
  int q_parity_ = 0;
};

}  // namespace lockstep::gpu::attention
