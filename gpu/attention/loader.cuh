// The loading warpgroup: takes work items and streams their Q, K and V into shared memory.
#pragma once

#include "gpu/attention/scheduler.cuh"
#include "gpu/attention/tile_copy.cuh"
#include "gpu/attention/walk.cuh"

namespace lockstep::gpu::attention {

template <HeadClass kClass, DType kType>
class Loader {
 public:
  __device__ __forceinline__ explicit Loader(const Params& params)
      : params_(params), p_(params.problem), control_(Shared{params.shared}.control()) {}

  __device__ __forceinline__ void run(const SequenceWork& first_work) {
    Scheduler scheduler(params_, control_, first_work);
    for (RingPosition slot;; slot.advance(kItemSlots)) {
      Item& item = control_.items[slot.index];
      if (threadIdx.x < 32) {
        control_.item[slot.index].empty.wait(slot.parity ^ 1);
        scheduler.fetch(item);
      }
      ptx::named_sync<kWarpgroup>(kLoadersMeet);
      if (threadIdx.x == 0) control_.item[slot.index].full.arrive();
      if (item.rows.empty()) break;
      load_item(item, scheduler);
    }
    widen_pending<0>();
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

  /// Each step's table entries are read a step ahead.
  __device__ __forceinline__ void load_item(const Item& item, Scheduler& scheduler) {
    Walk walk(params_, item);
    LoadStep step{{0, 0, Step::kEveryQuery, Step::masked | Step::opens_segment}, 0};
    Place place;
    enum { starting, first_step, later_step } progress = starting;
#pragma unroll 1
    while (true) {
      LoadStep next = step;
      const bool more = walk.next(next);
      const bool wanted = more && is_wanted(item, next);
      const KeyLookup lookup =
          wanted ? look_up(p_, item.sequence, next.owner, next.begin + KeyCopy::own_row()) : KeyLookup{};
      if (!more) {
        step.flags |= Step::last;
        scheduler.claim();
      }
      if (progress != starting || !more) {
        load_step(item, step, place);
        if (progress != later_step) load_queries(item);
        if (!more) return;
      }
      progress = progress == starting ? first_step : later_step;
      step = next;
      place = lookup.place(p_);
      if (wanted && !place.valid()) report(params_, Fault::page);
    }
  }

  /// Whether this thread's key of a step is read. The others become zeros, for a zero weight keeps a NaN.
  [[nodiscard]] __device__ __forceinline__ bool is_wanted(const Item& item, const LoadStep& step) const {
    const int key = step.begin + KeyCopy::own_row();
    if (step.has(Step::boxed)) return true;
    if (key < step.first || key >= step.end) return false;
    if (!p_.mask_indptr) return true;
#pragma unroll 1
    for (int i = item.queries.end - 1; i >= item.queries.begin; --i) {
      if (masked_query(p_, item.sequence, i).sees(key)) return true;
    }
    return false;
  }

  __device__ __forceinline__ void load_step(const Item& item, const Step& step, Place place) {
    const int stage = ring_.index;
    Channel& k = control_.k[stage];
    Channel& v = kLatent ? k : control_.v[stage];
    const bool boxed = step.has(Step::boxed);
    k.empty.wait(ring_.parity ^ 1);
    if (threadIdx.x == 0) {
      control_.steps[stage] = step;
      k.full.arrive_expecting(boxed ? kKBytes : 0);
    }
    fill<KeyCopy>(key_tile(stage), p_.k, params_.k_map, boxed, place, item.kv_head, k.full);
    if constexpr (!kLatent) {
      signal(k.full, boxed);
      v.empty.wait(ring_.parity ^ 1);
      if (threadIdx.x == 0) v.full.arrive_expecting(boxed ? kVBytes : 0);
    }
    fill<ValueCopy>(value_tile(stage), p_.v, params_.v_map, boxed, place, item.kv_head, v.full);
    signal(v.full, boxed);
    ring_.advance(params_.shared.stages);

    // With a third stage, e4m3 is widened a step late, so that the next step's copies are in flight
    // meanwhile.
    if (p_.k.dtype != DType::e4m3) return;
    ptx::commit_copies();
    const bool late = params_.shared.stages > 2;
    if (!late) {
      pending_stage_ = stage;
      ptx::wait_copies<0>();
    }
    widen_pending<1>();
    if (late) pending_stage_ = stage;
  }

  template <class Copy>
  __device__ __forceinline__ void fill(uint32_t tile, const Vectors& cache, const CUtensorMap& map,
                                       bool boxed, Place place, int kv_head, ptx::Barrier& full) const {
    if (boxed) return Copy::fetch_boxes(tile, map, params_.box_rows, place, kv_head, full);
    Copy::gather(tile, cache, place.valid() ? cache.at(place.page, place.offset, kv_head) : nullptr);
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

  template <int kLaterGroups>
  __device__ __forceinline__ void widen_pending() {
    if (pending_stage_ < 0) return;
    ptx::wait_copies<kLaterGroups>();
    KeyCopy::template widen<kType>(key_tile(pending_stage_));
    if constexpr (!kLatent) signal_written(control_.k[pending_stage_].full);
    ValueCopy::template widen<kType>(value_tile(pending_stage_));
    signal_written((kLatent ? control_.k : control_.v)[pending_stage_].full);
    pending_stage_ = -1;
  }

  __device__ __forceinline__ void load_queries(const Item& item) {
    control_.q.empty.wait(q_parity_ ^= 1);
    const bool packed = p_.q.dtype == DType::e4m3;
#pragma unroll 1
    for (int first = 0; first < item.rows.size(); first += kWarpgroupRows) {
      const int row = item.rows.begin + first + tile_row_of(QueryCopy::own_row());
      const RowName name = name_of_row(p_, item.kv_head, row);
      const auto own = [&](const Vectors& q) {
        return row < item.rows.end ? q.at(item.sequence.index, item.sequence.row(p_, name.query), name.head)
                                   : nullptr;
      };
      const uint32_t tile = Shared::address(first / kWarpgroupRows * kQBytes);
      const uint32_t last_part = tile + (kLatent ? LatentQueryCopy::kBytes : 0);
      if constexpr (kLatent) LatentQueryCopy::gather(tile, p_.qv, own(p_.qv));
      QueryCopy::gather(last_part, p_.q, own(p_.q));
      if (packed) {
        ptx::commit_copies();
        ptx::wait_copies<0>();
        if constexpr (kLatent) LatentQueryCopy::template widen<kType>(tile);
        QueryCopy::template widen<kType>(last_part);
      }
    }
    if (threadIdx.x == 0) control_.q.full.arrive();
    packed ? signal_written(control_.q.full) : control_.q.full.arrive_after_copies();
  }

  const Params& params_;
  const AttentionProblem& p_;
  Control& control_;
  RingPosition ring_;
  int q_parity_ = 0;
  int pending_stage_ = -1;  ///< Holds e4m3 that is still to be widened.
};

}  // namespace lockstep::gpu::attention
