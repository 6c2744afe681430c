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

  /// A block's V is needed along with the next block's K, and later than it. So within an item V is held
  /// back.
  __device__ __forceinline__ void run() {
    int held = 0;
    RingPosition value_slot;
#pragma unroll 1
    for (RingPosition slot;; slot.advance(kOrderSlots)) {
      control_.order(slot.index).full.wait(slot.parity);
      const Order& order = control_.orders[slot.index];
      const uint32_t flags = uniform(order.step.flags);
      if ((flags & Step::stop) != 0) break;
      if ((flags & Step::queries) != 0) {
        gather_queries(order);
        finish_order(value_slot);
        continue;
      }
      load_keys(order, flags);
      const int to_hold = kLatent || (flags & (Step::first | Step::last)) != 0 ? 0 : 1;
#pragma unroll 1
      for (++held; held > to_hold; --held) {
        load_values(control_.orders[value_slot.index]);
        finish_order(value_slot);
      }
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

  __device__ __forceinline__ void finish_order(RingPosition& slot) const {
    arrive_as_warp(control_.order(slot.index).empty);
    slot.advance(kOrderSlots);
  }

  // In the latent form a stage holds V and then K, under K's barriers. Q likewise holds qv and then q.
  __device__ __forceinline__ void load_keys(const Order& order, uint32_t flags) {
    const int stage = key_ring_.index;
    Channel& channel = control_.k(stage);
    channel.empty.wait(key_ring_.parity ^ 1);
    if (warp_ == kSender && ptx::elect_one()) control_.steps[stage] = order.step;
    const int tile = params_.shared.keys + stage * kKBytes + (kLatent ? ValueCopy::kBytes : 0);
    fill<KeyCopy>(Shared::address(tile), p_.k, params_.k_strides, params_.k_map, order, flags, channel);
    if constexpr (!kLatent) signal(channel, flags, kKBytes);
    key_ring_.advance(params_.shared.stages);
  }

  __device__ __forceinline__ void load_values(const Order& order) {
    const uint32_t flags = uniform(order.step.flags);
    const int stage = value_ring_.index;
    Channel& channel = kLatent ? control_.k(stage) : control_.v(stage);
    if constexpr (!kLatent) channel.empty.wait(value_ring_.parity ^ 1);
    const int tile =
        kLatent ? params_.shared.keys + stage * kKBytes : params_.shared.values + stage * kVBytes;
    fill<ValueCopy>(Shared::address(tile), p_.v, params_.v_strides, params_.v_map, order, flags, channel);
    signal(channel, flags, kLatent ? kKBytes : kVBytes);
    value_ring_.advance(params_.shared.stages);
  }

  template <class Copy>
  __device__ __forceinline__ void fill(uint32_t tile, const Vectors& cache, const SlotStrides& strides,
                                       const CUtensorMap& map, const Order& order, uint32_t flags,
                                       Channel& channel) const {
    const auto policy = ptx::CachePolicy::of(params_.keys_read_once);
    if ((flags & Step::boxed) != 0) {
      if (ptx::elect_one())
        Copy::fetch_boxes(tile, map, params_.box_rows, order, warp_, channel.full, policy);
      return;
    }
    Copy::gather(
        tile,
        {cache, strides, cache.at(0, 0, order.kv_head), order.slots, (flags & Step::whole) != 0, policy},
        p_.by_page_size);
    if (cache.dtype == DType::e4m3 && !params_.idle_group_widens) widen<Copy>(tile);
  }

  __device__ __forceinline__ void signal(Channel& channel, uint32_t flags, int box_bytes) const {
    if ((flags & Step::boxed) == 0)
      return arrive_after_copies(params_.idle_group_widens ? channel.landed : channel.full);
    __syncwarp();
    if (ptx::elect_one()) channel.full.arrive_expecting(warp_ == kSender ? box_bytes : 0);
  }

  __device__ __forceinline__ void gather_queries(const Order& order) {
    const Step where = order.step;
    const int head = order.kv_head * p_.group;
    const bool packed = p_.q.dtype == DType::e4m3;
    control_.q().empty.wait(q_parity_ ^= 1);
    if constexpr (kLatent) {
      LatentQueryCopy::gather(Shared::address(0),
                              {p_.qv, params_.qv_strides, p_.qv.at(where.begin, where.end, head), order.slots,
                               false, ptx::CachePolicy::of(false)},
                              p_.by_page_size);
      if (packed) widen<LatentQueryCopy>(Shared::address(0));
    }
    const int lists = kLatent || uniform(where.owner) > kWarpgroupRows ? 2 : 1;
#pragma unroll 1
    for (int list = kLatent ? 1 : 0; list < lists; ++list) {
      const uint32_t tile = Shared::address(list * (kLatent ? LatentQueryCopy::kBytes : kQBytes));
      QueryCopy::gather(tile,
                        {p_.q, params_.q_strides, p_.q.at(where.begin, where.end, head),
                         order.slots + list * kWarpgroupRows, false, ptx::CachePolicy::of(false)},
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
  RingPosition key_ring_, value_ring_;
  int q_parity_ = 0;
};

}  // namespace lockstep::gpu::attention
