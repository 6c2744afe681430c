// The copying warps: carry out the planner's orders, and stream Q, K and V into shared memory.
#pragma once

#include "gpu/attention/tile_copy.cuh"
#include "gpu/ptx/prefetch.cuh"

namespace lockstep::gpu::attention {

template <HeadClass kClass, DType kType>
class Copier {
 public:
  /// `warp` counts among the copying warps.
  __device__ __forceinline__ Copier(const Params& params, int warp)
      : params_(params), p_(params.problem), control_(Shared::control()), warp_(warp) {}

  __device__ __forceinline__ void run() {
#pragma unroll 1
    for (RingPosition slot;; slot.advance(kOrderSlots)) {
      control_.order(slot.index).full.wait(slot.parity);
      Order& order = control_.orders[slot.index];
      const uint32_t flags = uniform(order.step.flags);
      if ((flags & (Step::queries | Step::stop)) == 0) {
        load_block(slot.index, flags);
      } else if ((flags & Step::queries) != 0) {
        list_queries(order);
        gather_queries(order);
        arrive_as_warp(control_.order(slot.index).empty);
      } else {
        break;
      }
    }
    wait_for_copies();
  }

 private:
  static constexpr Geometry kGeometry = geometry_of(kClass);
  static constexpr bool kLatent = kGeometry.latent;
  static constexpr int kBlock = kGeometry.shape.block;
  static constexpr int kKeyWidth = kLatent ? kMaxRotarySize : kGeometry.shape.key_width;
  static constexpr int kValueWidth = kGeometry.shape.value_width, kColumns = kGeometry.columns();
  using KeyCopy = TileCopy<kBlock, kKeyWidth>;
  using ValueCopy = TileCopy<kBlock, kColumns>;
  using QueryCopy = TileCopy<kWarpgroupRows, kKeyWidth>;
  using LatentQueryCopy = TileCopy<kWarpgroupRows, kColumns>;

  /// The columns of a cache from `first_column` on.
  struct Source {
    const Vectors& cache;
    const SlotStrides& strides;
    const CUtensorMap& map;
    int first_column;
  };
  [[nodiscard]] __device__ __forceinline__ Source keys() const {
    return {p_.k, params_.k_strides, params_.k_map, 0};
  }
  [[nodiscard]] __device__ __forceinline__ Source values(int first_column) const {
    return {p_.v, params_.v_strides, params_.v_map, first_column};
  }

  /// A block's V is used along with the next block's K, and comes free after it. So V is loaded a block late.
  __device__ __forceinline__ void load_block(int order, uint32_t flags) {
    Channel& channel = control_.k(keys_.index);
    channel.empty.sleep_until(keys_.parity ^ 1);
    if (warp_ == kSender && ptx::elect_one()) control_.steps[keys_.index] = control_.orders[order].step;
    __syncwarp();
    if constexpr (kLatent) {
      load_latent(control_.orders[order], flags);
      arrive_as_warp(control_.order(order).empty);
    } else {
      load<KeyCopy>(geometry_of(kClass).k_at(keys_.index), keys(), control_.orders[order], flags, channel);
      if ((flags & Step::first) != 0) held_order_ = order, held_flags_ = flags;
#pragma unroll 1
      for (int due = ((flags & Step::first) == 0 ? 1 : 0) + ((flags & Step::last) != 0 ? 1 : 0); due > 0;
           --due) {
        load_held_values();
        held_order_ = order, held_flags_ = flags;
      }
    }
    keys_.advance(params_.shared.stages);
  }

  __device__ __forceinline__ void load_held_values() {
    Channel& channel = control_.v(values_.index);
    channel.empty.sleep_until(values_.parity ^ 1);
    load<ValueCopy>(geometry_of(kClass).v_at(values_.index), values(0), control_.orders[held_order_],
                    held_flags_, channel);
    arrive_as_warp(control_.order(held_order_).empty);
    values_.advance(params_.shared.stages);
  }

  /// A latent stage comes and goes in halves: the first warpgroup's columns on K's channel, then the second's
  /// and the rotary part on V's.
  __device__ __forceinline__ void load_latent(const Order& order, uint32_t flags) {
    const int stage = geometry_of(kClass).k_at(keys_.index);
#pragma unroll 1
    for (int half = 0; half < 2; ++half) {
      Channel& channel = half == 0 ? control_.k(keys_.index) : control_.v(keys_.index);
      if (half == 1) {
        channel.empty.sleep_until(keys_.parity ^ 1);
        load<KeyCopy, false>(stage + 2 * ValueCopy::kBytes, keys(), order, flags, channel);
      }
      load<ValueCopy>(stage + half * ValueCopy::kBytes, values(half * kColumns), order, flags, channel,
                      half * KeyCopy::kBytes);
    }
  }

  /// Starts this warp's share of a tile, and arrives on the channel if it is `kLast` of the channel's tiles.
  template <class Copy, bool kLast = true>
  __device__ __forceinline__ void load(int offset, const Source& from, const Order& order, uint32_t flags,
                                       Channel& channel, int earlier_bytes = 0) const {
    const uint32_t tile = Shared::address(offset);
    if ((flags & Step::boxed) != 0) {
      if (ptx::elect_one()) {
        Copy::fetch_boxes(tile, from.map, from.first_column, params_.box_rows, order, warp_, channel.full,
                          params_.key_policy);
        if (kLast) channel.full.arrive_expecting(warp_ == kSender ? Copy::kBytes + earlier_bytes : 0);
      } else if (kLast) {
        channel.full.stand_by();
      }
      __syncwarp();
      return;
    }
    const RowList rows{from.cache,        from.strides, from.cache.at(0, 0, order.kv_head),
                       from.first_column, order.slots,  (flags & Step::whole) != 0,
                       params_.key_policy};
    if (__builtin_expect((flags & whole_if_plain_) != 0, 1)) {
      Copy::gather_whole(tile, rows, warp_);
      if (kLast) arrive_after_copies(channel.full);
      return;
    }
    Copy::gather(tile, rows, p_.by_page_size);
    if (from.cache.dtype == DType::e4m3 && !params_.idle_group_widens) widen<Copy>(tile);
    if (kLast) arrive_after_copies(params_.idle_group_widens ? channel.landed : channel.full);
  }

  /// Two lists of 64 rows: each warpgroup's, or in the latent form those of qv and of q. The rows are wanted
  /// as soon as Q's buffer is free, so they are fetched to L2 now.
  __device__ __forceinline__ void list_queries(Order& order) const {
    const int index = threadIdx.x - 32;
#pragma unroll
    for (int list = 0; list < 2; ++list) {
      if (warp_ >= kWarpgroupRows / 32) break;
      const Vectors& q = kLatent && list == 0 ? p_.qv : p_.q;
      const auto row_units = static_cast<int>(static_cast<uint64_t>(q.row_bytes) / kQueryUnitBytes);
      const auto head_units = static_cast<int>(static_cast<uint64_t>(q.head_bytes) / kQueryUnitBytes);
      const int row = (kLatent ? 0 : list * kWarpgroupRows) + index;
      const bool exists = row < order.step.owner;
      const RowName name = name_of_row(p_, 0, order.first_row + (exists ? row : 0));
      const int slot = name.query * row_units + name.head * head_units;
      order.slots[list * kWarpgroupRows + index] = exists ? slot : kNoSlot;
      const char* vector = ptx::indexed(first_query(q, order), slot, kQueryUnitBytes);
#pragma unroll
      for (int at = 0; at < 2 * (kLatent && list == 0 ? kValueWidth : kKeyWidth); at += ptx::kCacheLineBytes)
        ptx::prefetch_line(vector + lesser(at, q.width * size_of(q.dtype) - 1));
    }
    ptx::named_sync<kCopyThreads>(kQueriesListed);
  }

  [[nodiscard]] __device__ __forceinline__ const char* first_query(const Vectors& q,
                                                                   const Order& order) const {
    return q.at(order.step.begin, order.step.end, order.kv_head * p_.group);
  }

  /// In the latent form Q holds qv and then q, and only the first warpgroup reads it.
  __device__ __forceinline__ void gather_queries(const Order& order) {
    const int rows = uniform(order.step.owner);
#pragma unroll 1
    for (int list = 0; list * kWarpgroupRows < rows; ++list) {
      const uint32_t tile = Shared::address(geometry_of(kClass).q_at(list));
      const bool whole = rows >= (list + 1) * kWarpgroupRows;
      q_parities_ ^= 1 << list;
      control_.q(list).empty.sleep_until(q_parities_ >> list & 1);
      if constexpr (kLatent) {
#pragma unroll 1
        for (int half = 0; half < 2; ++half) {
          gather_list<LatentQueryCopy, kValueWidth>(tile + half * LatentQueryCopy::kBytes, p_.qv,
                                                    params_.qv_strides, half * kColumns, order, 0, whole);
        }
      }
      gather_list<QueryCopy, kKeyWidth>(tile + (kLatent ? 2 * LatentQueryCopy::kBytes : 0), p_.q,
                                        params_.q_strides, 0, order, kLatent ? 1 : list, whole);
      arrive_after_copies(control_.q(list).full);
    }
  }

  template <class Copy, int kFullWidth>
  __device__ __forceinline__ void gather_list(uint32_t tile, const Vectors& q, const SlotStrides& strides,
                                              int first_column, const Order& order, int list,
                                              bool whole) const {
    const RowList rows{q,
                       strides,
                       first_query(q, order),
                       first_column,
                       order.slots + list * kWarpgroupRows,
                       false,
                       ptx::CachePolicy::normal};
    if (whole && Copy::is_plain(q, strides, kFullWidth)) return Copy::gather_whole(tile, rows, warp_);
    Copy::gather(tile, rows, p_.by_page_size);
    if (q.dtype == DType::e4m3) widen<Copy>(tile);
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
  /// Step::whole, if whole blocks of these caches can take the short way.
  uint32_t whole_if_plain_ = KeyCopy::is_plain(p_.k, params_.k_strides, kKeyWidth) &&
                                     ValueCopy::is_plain(p_.v, params_.v_strides, kValueWidth)
                                 ? Step::whole
                                 : 0;
  RingPosition keys_, values_;
  int held_order_ = 0;  ///< Its V is still to load.
  uint32_t held_flags_ = 0;
  int q_parities_ = 0;
};

}  // namespace lockstep::gpu::attention
