// The copying warps: carry out the planner's orders, and stream Q, K and V into shared memory.
#pragma once

#include "gpu/attention/tile_copy.cuh"

namespace lockstep::gpu::attention {

template <HeadClass kClass, DType kType>
class Copier {
 public:
  __device__ __forceinline__ explicit Copier(const Params& params)
      : params_(params), p_(params.problem), control_(Shared{params.shared}.control()) {}

  __device__ __forceinline__ void run() {
    RingPosition item_slot;
#pragma unroll 1
    for (RingPosition slot;; slot.advance(kOrderSlots)) {
      control_.order(slot.index).full.wait(slot.parity);
      const Order& order = control_.orders[slot.index];
      const uint32_t flags = __shfl_sync(kAllLanes, order.step.flags, 0);
      const Item& item = control_.items[item_slot.index];
      const int stage = ring_.index;
      const bool stop = (flags & Step::stop) != 0;
      if (!stop) {
        load_keys(order, item.kv_head, (flags & Step::boxed) != 0);
        arrive_as_warp(control_.order(slot.index).empty);
      }
      if (p_.k.dtype == DType::e4m3) widen_keys(stop ? kNoStage : stage);
      if (stop) break;
      if ((flags & Step::first) != 0) {
        TRACE(5);
        load_queries(item);
        TRACE(6);
      }
      if ((flags & Step::last) != 0) item_slot.advance(kItemSlots);
    }
    ptx::commit_copies();
    ptx::wait_copies<0>();
  }

 private:
  static constexpr Geometry kGeometry = geometry_of(kClass);
  static constexpr bool kLatent = kGeometry.latent;
  static constexpr int kBlock = kGeometry.shape.block;
  static constexpr int kKeyWidth = kLatent ? kMaxRotarySize : kGeometry.shape.key_width;
  static constexpr int kValueWidth = kGeometry.shape.value_width;
  static constexpr int kQBytes = kGeometry.q_bytes(), kKBytes = kGeometry.k_bytes(),
                       kVBytes = kGeometry.v_bytes();
  static constexpr int kNoStage = -1;
  using KeyCopy = TileCopy<kBlock, kKeyWidth>;
  using ValueCopy = TileCopy<kBlock, kValueWidth>;
  using QueryCopy = TileCopy<kWarpgroupRows, kKeyWidth>;
  using LatentQueryCopy = TileCopy<kWarpgroupRows, kValueWidth>;

  // In the latent form a stage holds V and then K, and Q likewise holds qv and then q.
  [[nodiscard]] __device__ __forceinline__ uint32_t key_tile(int stage) const {
    return Shared::address(params_.shared.keys + stage * kKBytes + (kLatent ? ValueCopy::kBytes : 0));
  }
  [[nodiscard]] __device__ __forceinline__ uint32_t value_tile(int stage) const {
    return Shared::address(kLatent ? params_.shared.keys + stage * kKBytes
                                   : params_.shared.values + stage * kVBytes);
  }

  __device__ __forceinline__ void load_keys(const Order& order, int kv_head, bool boxed) {
    const int stage = ring_.index;
    Channel& k = control_.k(stage);
    Channel& v = kLatent ? k : control_.v(stage);
    k.empty.wait(ring_.parity ^ 1);
    if (copier_index() == 0) {
      control_.steps[stage] = order.step;
      k.full.arrive_expecting(boxed ? kKBytes : 0);
    }
    if (boxed) {
      KeyCopy::fetch_boxes(key_tile(stage), params_, params_.k_map, order.slots, kv_head, k.full);
    } else {
      gather<KeyCopy>(key_tile(stage), p_.k, params_.k_strides, order.slots, kv_head);
    }
    if constexpr (!kLatent) {
      signal(k.full, boxed);
      v.empty.wait(ring_.parity ^ 1);
      if (copier_index() == 0) v.full.arrive_expecting(boxed ? kVBytes : 0);
    }
    if (boxed) {
      ValueCopy::fetch_boxes(value_tile(stage), params_, params_.v_map, order.slots, kv_head, v.full);
    } else {
      gather<ValueCopy>(value_tile(stage), p_.v, params_.v_strides, order.slots, kv_head);
    }
    signal(v.full, boxed);
    ring_.advance(params_.shared.stages);
  }

  template <class Copy>
  __device__ __forceinline__ void gather(uint32_t tile, const Vectors& cache, const SlotStrides& strides,
                                         const int* slots, int kv_head) const {
    const char* head = cache.at(0, 0, kv_head);
    if (strides.gap_bytes == 0 && (cache.dtype != DType::e4m3 || cache.width % 16 == 0)) {
      Copy::gather_slots(tile, cache, head, slots, strides.slot_bytes);
    } else {
      Copy::gather(tile, cache, [&](int row) {
        const int slot = greater(slots[row], 0);
        return SourceRow{
            head + int64_t{slot} * strides.slot_bytes + p_.by_page_size.divide(slot) * strides.gap_bytes,
            slots[row] >= 0};
      });
    }
  }

  __device__ __forceinline__ void signal(ptx::Barrier& full, bool boxed) const {
    if (boxed) {
      __syncwarp();
      if (threadIdx.x % 32 == 0) full.arrive(32);
    } else if (p_.k.dtype != DType::e4m3) {
      full.arrive_after_copies();
    }
  }

  __device__ __forceinline__ static void signal_written(ptx::Barrier& full) {
    ptx::fence_async_proxy();
    full.arrive();
  }

  /// With a third stage, e4m3 is widened a step late, so that the latest step's copies are in flight
  /// meanwhile.
  __device__ __forceinline__ void widen_keys(int latest) {
    ptx::commit_copies();
    int stage = latest;
    if (params_.shared.stages > 2) {
      stage = unwidened_;
      unwidened_ = latest;
      ptx::wait_copies<1>();
    } else {
      ptx::wait_copies<0>();
    }
    if (stage == kNoStage) return;
    KeyCopy::template widen<kType>(key_tile(stage));
    if constexpr (!kLatent) signal_written(control_.k(stage).full);
    ValueCopy::template widen<kType>(value_tile(stage));
    signal_written((kLatent ? control_.k(stage) : control_.v(stage)).full);
  }

  __device__ __forceinline__ void load_queries(const Item& item) {
    const bool packed = p_.q.dtype == DType::e4m3;
    control_.q().empty.wait(q_parity_ ^= 1);
#pragma unroll 1
    for (int first = 0; first < item.rows.size(); first += kWarpgroupRows) {
      const auto rows_of = [&](const Vectors& q) {
        return
            [&, head = q.at(item.sequence.index, item.sequence.row(p_, 0), 0),
             begin = item.rows.begin + first, end = item.rows.end, kv_head = item.kv_head](int matrix_row) {
              const int row = begin + tile_row_of(matrix_row);
              const RowName name = name_of_row(p_, kv_head, row);
              return SourceRow{head + name.query * q.row_bytes + name.head * q.head_bytes, row < end};
            };
      };
      const uint32_t tile = Shared::address(first / kWarpgroupRows * kQBytes);
      const uint32_t last_part = tile + (kLatent ? LatentQueryCopy::kBytes : 0);
      if constexpr (kLatent) LatentQueryCopy::gather(tile, p_.qv, rows_of(p_.qv));
      QueryCopy::gather(last_part, p_.q, rows_of(p_.q));
      if (packed) {
        ptx::commit_copies();
        ptx::wait_copies<0>();
        if constexpr (kLatent) LatentQueryCopy::template widen<kType>(tile);
        QueryCopy::template widen<kType>(last_part);
      }
    }
    if (copier_index() == 0) control_.q().full.arrive();
    packed ? signal_written(control_.q().full) : control_.q().full.arrive_after_copies();
  }

  const Params& params_;
  const AttentionProblem& p_;
  Control& control_;
  RingPosition ring_;
  int q_parity_ = 0;
  int unwidened_ = kNoStage;
};

}  // namespace lockstep::gpu::attention
