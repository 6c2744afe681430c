// The decode kernel's loading warps. Each looks up and fetches its own half of every block.
#pragma once

#include "gpu/attention/decode/memory.cuh"
#include "gpu/attention/decode/table.cuh"
#include "gpu/ptx/copy.cuh"

namespace lockstep::gpu::attention::decode {

template <class M>
class Loader {
 public:
  __device__ __forceinline__ Loader(const Params& params, const Params& maps, int warp)
      : params_(params), p_(params.problem), maps_(maps), first_row_(warp * kOwnKeys) {}

  __device__ __forceinline__ void run() {
    M::get().for_each_item(guess_, [&](const Item& item) { load(item); });
    ptx::commit_copies();
    ptx::wait_copies<0>();
  }

 private:
  static constexpr int kOwnKeys = M::kBlock / kLoaders;
  static constexpr int kPerLane = kOwnKeys / 32;
  /// The next item is claimed when this many blocks are left to fetch.
  static constexpr int kClaimAhead = 3;
  /// With cp.async eight lanes share a key, so a warp takes its keys in this many turns.
  static constexpr int kTurns = kOwnKeys / 4;
  using Slots = int[kPerLane];

  /// All that can be is worked out before the inputs are waited for.
  __device__ __forceinline__ void load(const Item& item) {
    const Table<kPerLane> table(p_, item.sequence, first_row_ + threadIdx.x % 32);
    const int kv_head = uniform(item.kv_head);
    sparse_ = __all_sync(kAllLanes, item.sparse);
    Blocks blocks(params_.policy.grid, item);
    const auto first = table.locate(blocks);
    auto entries = table.read(first);
    bool claimed = false;
    do {
      Blocks next = blocks;
      next.advance();
      const auto addresses = table.locate(next);
      const auto slots = table.slots(blocks, entries);
      const auto guessed = entries;
      auto confirmed = entries;
      fetch(kv_head, slots.of, is_boxed(item, blocks), [&] {
        guess_.wait_for_inputs();
        if (guess_.is_open()) confirmed = table.read(first);
        entries = table.read(addresses);  // A read returns after the copies before it, so it goes first.
      });
      if (guess_.is_open() && !guess_.holds(confirmed.differ_from(guessed))) return;
      if (slots.faulty) report(params_, Fault::page);
      if (!claimed && blocks.keys_left() < kClaimAhead * M::kBlock) {
        claimed = true;
        arrive_as_warp(M::get().next_item_wanted);
      }
    } while (blocks.advance());
  }

  /// The copy engine fills one SM faster, but cp.async gets more from a busy memory.
  [[nodiscard]] __device__ __forceinline__ bool is_boxed(const Item& item, const Blocks& blocks) const {
    return !M::kPacked && sparse_ && params_.box_rows > 0 && blocks.keys().size() == M::kBlock &&
           __all_sync(kAllLanes, starts_a_box(params_, item.sequence, blocks.block().begin));
  }

  /// Which of the two caches a panel of a piece is from, and which of that cache's panels it is.
  struct Source {
    bool is_value;
    int panel;
  };

  __device__ __forceinline__ static constexpr Source source_of(int piece, int panel) {
    constexpr int kFirstPanels = M::kLatent ? M::kValuePanels : M::kKeyPanels;
    const int index = piece * M::kPiecePanels + panel;
    return index < kFirstPanels ? Source{M::kLatent, index} : Source{!M::kLatent, index - kFirstPanels};
  }

  template <class Begin>
  __device__ __forceinline__ void fetch(int kv_head, const Slots& slots, bool boxed, const Begin& begin) {
    const bool whole = __all_sync(kAllLanes, (slots[0] | slots[kPerLane - 1]) >= 0) && has_full_width_;
    int turns[kTurns];
#pragma unroll
    for (int turn = 0; turn < kTurns; ++turn) turns[turn] = slot_in_turn(slots[turn / 8], turn % 8);
    begin();
    if (boxed) {
      for_each_piece([&](int piece, uint32_t to, ptx::Barrier& landed) {
        fetch_boxes(piece, to, kv_head, slots, landed);
        __syncwarp();
        ptx::elect_one() ? landed.arrive_expecting(M::kPieceBytes / kLoaders) : landed.stand_by();
      });
    } else if (whole) {
      for_each_piece([&](int piece, uint32_t to, ptx::Barrier& landed) {
        const uint32_t places[2] = {place_in_turn(to, 0), place_in_turn(to, 1)};
#pragma unroll
        for (int turn = 0; turn < kTurns; ++turn)
          copy_key<true>(piece, places[turn % 2] + turn / 2 * 8 * ptx::kPanelRowBytes, kv_head, turns[turn]);
        arrive_after_copies(landed);
      });
    } else {
      for_each_piece([&](int piece, uint32_t to, ptx::Barrier& landed) {
#pragma unroll 1
        for (int turn = 0; turn < 8; ++turn) {
#pragma unroll
          for (int i = 0; i < kPerLane; ++i)
            copy_key<false>(piece, place_in_turn(to, turn) + 32 * i * ptx::kPanelRowBytes, kv_head,
                            slot_in_turn(slots[i], turn));
        }
        arrive_after_copies(landed);
      });
    }
  }

  template <class Fill>
  __device__ __forceinline__ void for_each_piece(const Fill& fill) {
    M& m = M::get();
#pragma unroll
    for (int piece = 0; piece < M::kPieces; ++piece) {
      m.pieces[ring_.index].empty.wait(ring_.parity ^ 1);
      if (M::kBusyDepth < M::kRingSize && !sparse_) {
        const int earlier = ring_.index - M::kBusyDepth;
        m.pieces[earlier < 0 ? earlier + M::kRingSize : earlier].empty.wait(ring_.parity ^
                                                                            (earlier < 0 ? 1 : 0));
      }
      fill(piece, ptx::shared_address(m.ring[ring_.index]), m.pieces[ring_.index].full);
      ring_.advance(M::kRingSize);
    }
  }

  /// A box belongs to the warp that has its first key.
  __device__ __forceinline__ void fetch_boxes(int piece, uint32_t to, int kv_head, const Slots& slots,
                                              ptx::Barrier& landed) const {
#pragma unroll 1
    for (int row = round_up_to_box(first_row_); row < first_row_ + kOwnKeys; row += params_.box_rows) {
      const int slot =
          __shfl_sync(kAllLanes, row - first_row_ < 32 ? slots[0] : slots[kPerLane - 1], row % 32);
      const Place place = slot != kNoSlot ? place_of_slot(p_, slot) : Place{-1, 0};
      if (!ptx::elect_one()) continue;
#pragma unroll
      for (int panel = 0; panel < M::kPiecePanels; ++panel) {
        const Source from = source_of(piece, panel);
        ptx::copy_box(to + panel * M::kPanelBytes + row * ptx::kPanelRowBytes,
                      from.is_value ? &maps_.v_map : &maps_.k_map, from.panel * ptx::kPanelWidth, kv_head,
                      place.offset, place.page, landed, params_.key_policy);
      }
    }
  }

  [[nodiscard]] __device__ __forceinline__ int round_up_to_box(int row) const {
    return (row + params_.box_rows - 1) & -params_.box_rows;
  }

  __device__ __forceinline__ static int slot_in_turn(int own_slot, int turn) {
    return __shfl_sync(kAllLanes, own_slot, 4 * turn + threadIdx.x % 32 / 8);
  }

  /// The swizzle repeats every two turns.
  [[nodiscard]] __device__ __forceinline__ uint32_t place_in_turn(uint32_t piece, int turn) const {
    return ptx::copy_target(piece, first_row_ + 4 * turn + threadIdx.x % 32 / 8, threadIdx.x % 8);
  }

  /// A lane's part of one key. Unless `kWhole`, a missing slot and columns past the cache's width become
  /// zeros.
  template <bool kWhole>
  __device__ __forceinline__ void copy_key(int piece, uint32_t to, int kv_head, int slot) const {
#pragma unroll
    for (int panel = 0; panel < M::kPiecePanels; ++panel) {
      const Source from = source_of(piece, panel);
      const Vectors& cache = from.is_value ? p_.v : p_.k;
      const int own = 16 * (threadIdx.x % 8);
      const char* key = ptx::indexed(cache.at(0, 0, kv_head) + own, slot,
                                     (from.is_value ? params_.v_strides : params_.k_strides).slot_bytes);
      const int offset = from.panel * ptx::kPanelRowBytes;
      const bool valid =
          kWhole ? own < (from.is_value ? M::kValueWidth : M::kKeyWidth) * M::kElementBytes - offset
                 : slot >= 0 && own < cache.width * M::kElementBytes - offset;
      ptx::copy_16(to + panel * M::kPanelBytes, key + offset, valid, params_.key_policy);
    }
  }

  const Params& params_;
  const AttentionProblem& p_;
  const Params& maps_;
  int first_row_;
  bool sparse_ = false;  ///< Of the current item.
  bool has_full_width_ = p_.k.width == M::kKeyWidth && p_.v.width == M::kValueWidth;
  RingPosition ring_;
  Guess guess_{params_, M::get().lengths, Guess::Role::planner_or_loader};
};

}  // namespace lockstep::gpu::attention::decode
