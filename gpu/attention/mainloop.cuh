// The computing warpgroups: take each item in the way that its head class and its rows call for.
#pragma once

#include "gpu/attention/by_columns.cuh"
#include "gpu/attention/by_rows.cuh"
#include "gpu/attention/tile_copy.cuh"

namespace lockstep::gpu::attention {

template <HeadClass kClass, DType kType>
class Mainloop {
 public:
  __device__ __forceinline__ Mainloop(const Params& params, int warpgroup) : params_(params) {
    group_.index = warpgroup;
    ptx::clear(group_.o);
  }

  __device__ __forceinline__ void run() {
    Control& control = Shared::control();
    if (!kLatent && group_.index == 1) ptx::named_arrive<2 * kWarpgroup>(kFirstTurn);
    for (RingPosition slot;; slot.advance(kItemSlots)) {
      control.item(slot.index).full.wait(slot.parity);
      const Item& item = control.items[slot.index];
      const int rows = uniform(item.rows.size());
      if (rows == 0) return;
      if constexpr (kLatent) {
        ByColumns<kType>(params_, group_, item).run();
      } else if (rows > group_.index * kWarpgroupRows) {
        ByRows<kClass, kType>(params_, group_, item, rows > kWarpgroupRows).run();
      } else {
        sit_out();
      }
      release(control.item(slot.index));
    }
  }

 private:
  static constexpr HeadShape kShape = shape_of(kClass);
  static constexpr bool kLatent = kClass == HeadClass::latent;
  static constexpr int kBlock = kShape.block, kKeyWidth = kShape.key_width, kValueWidth = kShape.value_width;

  /// The second warpgroup, when a tile has no rows for it, keeps the rings turning and may widen e4m3.
  __device__ __forceinline__ void sit_out() {
    for (bool last = false; !last; group_.ring.advance(params_.shared.stages)) {
#pragma unroll 1
      for (int is_value = 0; is_value < 2; ++is_value) {
        Channel& channel = is_value != 0 ? group_.values() : group_.keys();
        (params_.idle_group_widens ? channel.landed : channel.full).wait(group_.ring.parity);
        if (is_value == 0) last = group_.step().has(Step::last);
        if (params_.idle_group_widens) widen(channel, is_value != 0);
        release(channel);
      }
    }
  }

  /// Where K and V are as wide, they share one copy of the code.
  __device__ __forceinline__ void widen(Channel& channel, bool is_value) const {
    const Geometry geometry = geometry_of(kClass);
    const int stage = group_.ring.index;
    const uint32_t tile = Shared::address(is_value ? geometry.v_at(stage) : geometry.k_at(stage));
    if (kKeyWidth == kValueWidth || is_value) {
      TileCopy<kBlock, kValueWidth>::template widen<kType, kWarpgroup>(tile, fresh_thread() % kWarpgroup);
    } else {
      TileCopy<kBlock, kKeyWidth>::template widen<kType, kWarpgroup>(tile, fresh_thread() % kWarpgroup);
    }
    arrive_as_warp(channel.full);
  }

  const Params& params_;
  Warpgroup<kClass> group_;
};

}  // namespace lockstep::gpu::attention
