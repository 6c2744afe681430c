// The shared memory through which the decode kernel's warps work together.
#pragma once

#include "gpu/attention/decode/blocks.cuh"
#include "gpu/attention/decode/guess.cuh"
#include "gpu/attention/decode/launch.h"
#include "gpu/attention/item.cuh"
#include "gpu/ptx/wgmma.cuh"

namespace lockstep::gpu::attention::decode {

struct Channel {
  ptx::Barrier full, empty;
};

/// How the latest block changed a row's maximum.
struct RowUpdate {
  float shrink, maximum;
};

/// What to do with a row's outputs at the end of a segment.
struct RowEnding {
  Fold fold;
  float factor;  ///< Of Finish, if the row is complete.
  char* to;      ///< In the output or the pool, if the item ends.
};

/// `kPacked`: the cache is e4m3, and is widened in registers.
template <HeadClass kClass, DType kComputeType, bool kIsPacked, int kTileRows>
struct Memory {
  static constexpr DType kType = kComputeType;
  static constexpr bool kPacked = kIsPacked;
  static constexpr bool kLatent = kClass == HeadClass::latent;
  static constexpr int kRows = kTileRows;
  static constexpr int kBlock = shape_of(kClass).block;
  static constexpr int kQueryWidth = shape_of(kClass).key_width;
  static constexpr int kValueWidth = shape_of(kClass).value_width;
  /// In the latent form a key is its value followed by a rotary part.
  static constexpr int kKeyWidth = kQueryWidth - (kLatent ? kValueWidth : 0);

  static constexpr int kElementBytes = kPacked ? 1 : 2;
  static constexpr int kPanelColumns = ptx::kPanelRowBytes / kElementBytes;
  static constexpr int kPanelBytes = kBlock * ptx::kPanelRowBytes;
  static constexpr int kRowPanelBytes = kRows * ptx::kPanelRowBytes;

  /// A block's panels are K's and then V's, or in the latent form V's and then K's. They travel through a
  /// ring in pieces of one size.
  static constexpr int kKeyPanels = ceil_div(kKeyWidth, kPanelColumns);
  static constexpr int kValuePanels = ceil_div(kValueWidth, kPanelColumns);
  static constexpr int kPieces = !kLatent ? 2 : kPacked ? 1 : 3;
  static constexpr int kPiecePanels = (kKeyPanels + kValuePanels) / kPieces;
  static constexpr int kPieceBytes = kPiecePanels * kPanelBytes;
  /// The pieces that the scorers read come first, and those that the accumulators read come last.
  static constexpr int kScoredPieces = kLatent ? kPieces : 1;
  static constexpr int kFirstValuePiece = kLatent ? 0 : 1;
  /// Outside the latent form the ring is even, so that each of its places has one reader.
  static constexpr int kRingSize = ((kLatent || kRows == 8 ? 192 : 128) << 10) / kPieceBytes;
  /// How much of the ring is used while the memory is busy. More would slow the memory down, and only the
  /// smallest tiles are through with a piece soon enough for less.
  static constexpr int kBusyDepth = kRows == 8 ? kRingSize / 2 : kRingSize;
  static constexpr int kItemSlots = 4;

  char ring[kRingSize][kPieceBytes];
  char queries[kQueryWidth / ptx::kPanelWidth * kRowPanelBytes];
  /// The scorers hand these three to the accumulators, in two buffers by turns.
  char weights[2][kBlock / ptx::kPanelWidth * kRowPanelBytes];
  float scores[2][kRows][kBlock + 4];  ///< Dot products, then unrounded weights. Padded for the banks.
  RowUpdate updates[2][kRows];
  RowEnding endings[kRows];
  Item items[kItemSlots];
  Channel pieces[kRingSize], item_channels[kItemSlots];
  ptx::Barrier next_item_wanted, weights_free[2];
  CopiedLengths lengths;

  [[nodiscard]] __device__ __forceinline__ static Memory& get() {
    extern __shared__ __align__(1024) char memory[];
    return *reinterpret_cast<Memory*>(memory);
  }

  /// Every warp arrives once.
  __device__ __forceinline__ void init(int lane) {
    constexpr int kGroupWarps = kGroupThreads / 32;
    if (lane < kRingSize) {
      pieces[lane].full.init_for_warps(kLoaders);
      pieces[lane].empty.init_for_warps(kGroupWarps);
    }
    if (lane < kItemSlots) {
      item_channels[lane].full.init_for_warps(1);
      item_channels[lane].empty.init_for_warps(kLoaders + 2 * kGroupWarps);
    }
    if (lane < 2) weights_free[lane].init_for_warps(kGroupWarps);
    if (lane == 0) next_item_wanted.init_for_warps(kLoaders);
    ptx::fence_async_proxy();
  }

  /// Calls `take` on each of the block's items. The first may be a guess, and then `take` must check it.
  template <class Take>
  __device__ __forceinline__ void for_each_item(Guess& guess, const Take& take) {
#pragma unroll 1
    for (RingPosition slot;; slot.advance(kItemSlots)) {
      item_channels[slot.index].full.wait(slot.parity);
      const Item& item = items[slot.index];
      if (uniform(item.rows.size()) > 0) {
        take(item);
      } else {
        guess.wait_for_inputs();
        if (guess.holds()) return;
      }
      arrive_as_warp(item_channels[slot.index].empty);
    }
  }

  /// Frees pieces [first, last) of the one block that was fetched for a wrong guess.
  __device__ __forceinline__ void discard_block(RingPosition& position, int first, int last) {
#pragma unroll 1
    for (int piece = 0; piece < kPieces; ++piece, position.advance(kRingSize)) {
      if (piece < first || piece >= last) continue;
      pieces[position.index].full.wait(position.parity);
      arrive_as_warp(pieces[position.index].empty);
    }
  }
};

}  // namespace lockstep::gpu::attention::decode
