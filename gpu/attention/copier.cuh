// The copying warps: carry out the planner's orders, and stream Q, K and V into shared memory.
#pragma once

#include "gpu/attention/tile_copy.cuh"

namespace lockstep::gpu::attention {

template <HeadClass kClass, DType kType>
class Copier {
 public:
  /// `warp` counts among the copying warps.
  __device__ __forceinline__ Copier(const Params& params, int warp)
      : params_(params), p_(params.problem), control_(Shared{params.shared}.control()), warp_(warp) {}

  __device__ __forceinline__ void run() {
#pragma unroll 1
    for (RingPosition slot;; slot.advance(kOrderSlots)) {
      control_.order(slot.index).full.wait(slot.parity);
      const Order& order = control_.orders[slot.index];
      const uint32_t flags = uniform(order.step.flags);
      if ((flags & Step::boxed) != 0) {
        fetch_keys(order);
      } else if ((flags & (Step::queries | Step::stop)) == 0) {
        gather_keys(order);
      } else if ((flags & Step::queries) != 0) {
        gather_queries(order);
        TRACE(6);
      } else {
        break;
      }
      if ((flags & Step::first) != 0) TRACE(5);
      arrive_as_warp(control_.order(slot.index).empty);
    }
    wait_for_copies();
  }

 private:
  static constexpr Geometry kGeometry = geometry_of(kClass);
  static constexpr bool kLatent = kGeometry.latent;
  static constexpr int kBlock = kGeometry.shape.block;
  static constexpr int kKeyWidth = kLatent ? kMaxRotarySize : kGeometry.shape.key_width;
  static constexpr int kValueWidth = kGeometry.shape.value_width;
  static constexpr int kQBytes = kGeometry.q_bytes(), kKBytes = kGeometry.k_bytes(),
                       kVBytes = kGeometry.v_bytes();
  using KeyCopy = TileCopy<kBlock, kKeyWidth>;
  using ValueCopy = TileCopy<kBlock, kValueWidth>;
  using QueryCopy = TileCopy<kWarpgroupRows, kKeyWidth>;
  using LatentQueryCopy = TileCopy<kWarpgroupRows, kValueWidth>;

  // In the latent form a stage holds V and then K, under K's barriers. Q likewise holds qv and then q.
  [[nodiscard]] __device__ __forceinline__ uint32_t key_tile() const {
    return Shared::address(params_.shared.keys + ring_.index * kKBytes + (kLatent ? ValueCopy::kBytes : 0));
  }
  [[nodiscard]] __device__ __forceinline__ uint32_t value_tile() const {
    return Shared::address(kLatent ? params_.shared.keys + ring_.index * kKBytes
                                   : params_.shared.values + ring_.index * kVBytes);
  }

  __device__ __forceinline__ void fetch_keys(const Order& order) {
    Channel& k = control_.k(ring_.index);
    Channel& v = control_.v(ring_.index);
    k.empty.wait(ring_.parity ^ 1);
    if (ptx::elect_one()) {
      KeyCopy::fetch_boxes(key_tile(), params_.k_map, params_.box_rows, order, warp_, k.full);
      if constexpr (kLatent)
        ValueCopy::fetch_boxes(value_tile(), params_.v_map, params_.box_rows, order, warp_, k.full);
      if (warp_ == kSender) control_.steps[ring_.index] = order.step;
      k.full.arrive_expecting(warp_ == kSender ? kKBytes : 0);
    }
    if constexpr (!kLatent) {
      __syncwarp();
      v.empty.wait(ring_.parity ^ 1);
      if (ptx::elect_one()) {
        ValueCopy::fetch_boxes(value_tile(), params_.v_map, params_.box_rows, order, warp_, v.full);
        v.full.arrive_expecting(warp_ == kSender ? kVBytes : 0);
      }
    }
    ring_.advance(params_.shared.stages);
  }

  __device__ __forceinline__ void gather_keys(const Order& order) {
    Channel& k = control_.k(ring_.index);
    Channel& v = kLatent ? k : control_.v(ring_.index);
    const bool widens = p_.k.dtype == DType::e4m3 && !params_.idle_group_widens;
    const auto signal = [&](Channel& channel) {
      if (!widens) arrive_after_copies(params_.idle_group_widens ? channel.landed : channel.full);
    };
    const int kv_head = order.kv_head;
    k.empty.wait(ring_.parity ^ 1);
    KeyCopy::gather(key_tile(), {p_.k, params_.k_strides, p_.k.at(0, 0, kv_head), order.slots},
                    p_.by_page_size);
    if (warp_ == kSender && ptx::elect_one()) control_.steps[ring_.index] = order.step;
    if constexpr (!kLatent) {
      signal(k);
      if (widens) widen<KeyCopy>(key_tile(), k.full);
      v.empty.wait(ring_.parity ^ 1);
    }
    ValueCopy::gather(value_tile(), {p_.v, params_.v_strides, p_.v.at(0, 0, kv_head), order.slots},
                      p_.by_page_size);
    signal(v);
    if (widens) {
      if constexpr (kLatent) widen<KeyCopy>(key_tile());
      widen<ValueCopy>(value_tile(), v.full);
    }
    ring_.advance(params_.shared.stages);
  }

  __device__ __forceinline__ void gather_queries(const Order& order) {
    const Step where = order.step;
    const int head = order.kv_head * p_.group;
    const bool packed = p_.q.dtype == DType::e4m3;
    control_.q().empty.wait(q_parity_ ^= 1);
    if constexpr (kLatent) {
      LatentQueryCopy::gather(
          Shared::address(0),
          {p_.qv, params_.qv_strides, p_.qv.at(where.begin, where.end, head), order.slots}, p_.by_page_size);
      if (packed) widen<LatentQueryCopy>(Shared::address(0));
    }
    const int lists = kLatent || uniform(where.owner) > kWarpgroupRows ? 2 : 1;
#pragma unroll 1
    for (int list = kLatent ? 1 : 0; list < lists; ++list) {
      const uint32_t tile = Shared::address(list * (kLatent ? LatentQueryCopy::kBytes : kQBytes));
      QueryCopy::gather(tile,
                        {p_.q, params_.q_strides, p_.q.at(where.begin, where.end, head),
                         order.slots + list * kWarpgroupRows},
                        p_.by_page_size);
      if (packed) widen<QueryCopy>(tile);
    }
    arrive_after_copies(control_.q().full);
  }

  __device__ __forceinline__ static void arrive_after_copies(ptx::Barrier& barrier) {
    barrier.expect_copies();
    arrive_as_warp(barrier);
  }

  __device__ __forceinline__ static void wait_for_copies() {
    ptx::commit_copies();
    ptx::wait_copies<0>();
  }

  template <class Copy>
  __device__ __forceinline__ static void widen(uint32_t tile) {
    wait_for_copies();
    Copy::template widen<kType, kCopyThreads>(tile, fresh_thread() - 32);
  }

  template <class Copy>
  __device__ __forceinline__ static void widen(uint32_t tile, ptx::Barrier& full) {
    widen<Copy>(tile);
    arrive_as_warp(full);
  }

  /// The warp that passes each step on. With two boxes to a block it has nothing else to do.
  static constexpr int kSender = 2;

  const Params& params_;
  const AttentionProblem& p_;
  Control& control_;
  int warp_;
  RingPosition ring_;
  int q_parity_ = 0;
};

}  // namespace lockstep::gpu::attention
