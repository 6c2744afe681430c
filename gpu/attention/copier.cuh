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
        load_block<true>(order, flags);
      } else if ((flags & (Step::queries | Step::stop)) == 0) {
        load_block<false>(order, flags);
      } else if ((flags & Step::queries) != 0) {
        gather_queries(order);
      } else {
        break;
      }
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

  /// In the latent form a stage holds V and then K, under K's barriers. Q likewise holds qv and then q.
  template <bool kBoxed>
  __device__ __forceinline__ void load_block(const Order& order, uint32_t flags) {
    Channel& k = control_.k(ring_.index);
    Channel& v = kLatent ? k : control_.v(ring_.index);
    const uint32_t keys = Shared::address(params_.shared.keys + ring_.index * kKBytes);
    const uint32_t values = kLatent ? keys : Shared::address(params_.shared.values + ring_.index * kVBytes);
    k.empty.wait(ring_.parity ^ 1);
    if (warp_ == kSender && ptx::elect_one()) control_.steps[ring_.index] = order.step;
    __syncwarp();
    fill<KeyCopy, kBoxed>(keys + (kLatent ? ValueCopy::kBytes : 0), p_.k, params_.k_strides, params_.k_map,
                          order, flags, k);
    if constexpr (!kLatent) {
      signal<kBoxed>(k, kKBytes);
      v.empty.wait(ring_.parity ^ 1);
    }
    fill<ValueCopy, kBoxed>(values, p_.v, params_.v_strides, params_.v_map, order, flags, v);
    signal<kBoxed>(v, kLatent ? kKBytes : kVBytes);
    ring_.advance(params_.shared.stages);
  }

  template <class Copy, bool kBoxed>
  __device__ __forceinline__ void fill(uint32_t tile, const Vectors& cache, const SlotStrides& strides,
                                       const CUtensorMap& map, const Order& order, uint32_t flags,
                                       Channel& channel) const {
    const auto policy = params_.key_policy;
    if constexpr (kBoxed) {
      if (ptx::elect_one())
        Copy::fetch_boxes(tile, map, params_.box_rows, order, warp_, channel.full, policy);
    } else {
      Copy::gather(
          tile,
          {cache, strides, cache.at(0, 0, order.kv_head), order.slots, (flags & Step::whole) != 0, policy},
          p_.by_page_size);
      if (cache.dtype == DType::e4m3 && !params_.idle_group_widens) widen<Copy>(tile);
    }
  }

  template <bool kBoxed>
  __device__ __forceinline__ void signal(Channel& channel, int box_bytes) const {
    if constexpr (kBoxed) {
      __syncwarp();
      if (ptx::elect_one()) channel.full.arrive_expecting(warp_ == kSender ? box_bytes : 0);
    } else {
      arrive_after_copies(params_.idle_group_widens ? channel.landed : channel.full);
    }
  }

  __device__ __forceinline__ void gather_queries(const Order& order) {
    const Step where = order.step;
    const int head = order.kv_head * p_.group;
    const bool packed = p_.q.dtype == DType::e4m3;
    control_.q().empty.wait(q_parity_ ^= 1);
    if constexpr (kLatent) {
      LatentQueryCopy::gather(Shared::address(0),
                              {p_.qv, params_.qv_strides, p_.qv.at(where.begin, where.end, head), order.slots,
                               false, ptx::CachePolicy::normal},
                              p_.by_page_size);
      if (packed) widen<LatentQueryCopy>(Shared::address(0));
    }
    const int lists = kLatent || uniform(where.owner) > kWarpgroupRows ? 2 : 1;
#pragma unroll 1
    for (int list = kLatent ? 1 : 0; list < lists; ++list) {
      const uint32_t tile = Shared::address(list * (kLatent ? LatentQueryCopy::kBytes : kQBytes));
      QueryCopy::gather(tile,
                        {p_.q, params_.q_strides, p_.q.at(where.begin, where.end, head),
                         order.slots + list * kWarpgroupRows, false, ptx::CachePolicy::normal},
                        p_.by_page_size);
      if (packed) widen<QueryCopy>(tile);
    }
    arrive_after_copies(control_.q().full);
  }

  /// The tensor cores read what cp.async wrote with no proxy fence: the barrier completes only once it has
  /// landed.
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
