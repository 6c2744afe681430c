// Fills a tile of panels in shared memory from rows anywhere in global memory.
#pragma once

#include "gpu/attention/control.cuh"
#include "gpu/ptx/convert.cuh"
#include "gpu/ptx/copy.cuh"
#include "gpu/ptx/wgmma.cuh"

namespace lockstep::gpu::attention {

/// Among the copying threads.
__device__ __forceinline__ uint32_t copier_index() { return threadIdx.x - 32; }

struct SourceRow {
  const char* data;
  bool valid;
};

/// All the copying threads call each function.
template <int kRows, int kWidth>
struct TileCopy {
  static constexpr int kPanels = kWidth / ptx::kPanelWidth;
  static constexpr int kPanelBytes = kRows * ptx::kPanelRowBytes;
  static constexpr int kBytes = kPanels * kPanelBytes;

  /// Starts copying `source(row)` to each row. A row that is not valid, and columns past the vectors' width,
  /// become zeros. Rows of e4m3 land packed, for `widen` to finish.
  template <class Source>
  __device__ __forceinline__ static void gather(uint32_t tile, const Vectors& from, const Source& source) {
    if (from.dtype != DType::e4m3) {
#pragma unroll 2
      for (int row = Plain::first_row(); row < kRows; row += Plain::kRowsAtOnce) {
        Plain::copy_row(Plain::address(tile, row), source(row), from.width);
      }
      return;
    }
#pragma unroll 1
    for (int row = Packed::first_row(); row < kRows; row += Packed::kRowsAtOnce) {
      const SourceRow vector = source(row);
#pragma unroll 1
      for (int half = 0; half < 2 * Packed::kPieces; ++half) {  // These rows may be only 8-byte aligned.
        const int column = Packed::column(half / 2) + half % 2 * 8;
        ptx::copy_8(Packed::address(tile, row) + Packed::offset(half / 2) + half % 2 * 8,
                    vector.data + column, vector.valid && column < from.width);
      }
    }
  }

  /// `gather` at full speed, for 16-byte aligned rows at `first + slots[row] * slot_bytes`.
  __device__ __forceinline__ static void gather_slots(uint32_t tile, const Vectors& from, const char* first,
                                                      const int* slots, int slot_bytes) {
    if (from.dtype == DType::e4m3) return Packed::copy_slots(tile, from.width, first, slots, slot_bytes);
    Plain::copy_slots(tile, from.width, first, slots, slot_bytes);
  }

  /// Widens the e4m3 pieces that this thread copied, in place, once they have landed.
  template <DType kType>
  __device__ __forceinline__ static void widen(uint32_t tile) {
    constexpr int kTurns = Packed::kPieces >= 3 ? 1 : 4 / Packed::kPieces;
#pragma unroll 1
    for (int first = Packed::first_row(); first < kRows; first += kTurns * Packed::kRowsAtOnce) {
      uint4 packed[kTurns * Packed::kPieces];
      const auto row_of = [first](int i) { return first + i / Packed::kPieces * Packed::kRowsAtOnce; };
      const auto address_of = [&](int i) {
        return Packed::address(tile, row_of(i)) + Packed::offset(i % Packed::kPieces);
      };
#pragma unroll
      for (int i = 0; i < kTurns * Packed::kPieces; ++i) {
        packed[i] = ptx::load_shared_16(address_of(row_of(i) < kRows ? i : 0));
      }
#pragma unroll
      for (int i = 0; i < kTurns * Packed::kPieces; ++i) {
        if (row_of(i) >= kRows) break;
        const uint4 p = packed[i];
        const bool swapped = Packed::stagger() != 0;
        ptx::store_shared_16(address_of(i), widen_eight<kType>(swapped ? p.z : p.x, swapped ? p.w : p.y));
        ptx::store_shared_16(address_of(i) ^ 16,
                             widen_eight<kType>(swapped ? p.x : p.z, swapped ? p.y : p.w));
      }
    }
  }

  /// Has the copy engine fetch the tile in boxes, which start at `slots`.
  __device__ __forceinline__ static void fetch_boxes(uint32_t tile, const Params& params,
                                                     const CUtensorMap& map, const int* slots, int kv_head,
                                                     ptx::Barrier& landed) {
    // The warps share the boxes, since each issues its own one at a time.
    const int box = copier_index() % 32 * (kCopyThreads / 32) + copier_index() / 32;
    const int row = box * params.box_rows;
    if (row >= kRows) return;
    const int slot = slots[box];
    const Place place = slot != kNoSlot ? place_of_slot(params.problem, slot) : Place{-1, 0};
#pragma unroll
    for (int panel = 0; panel < kPanels; ++panel) {
      ptx::copy_box(tile + panel * kPanelBytes + row * ptx::kPanelRowBytes, &map, panel * ptx::kPanelWidth,
                    kv_head, place.offset, place.page, landed);
    }
  }

 private:
  /// `kLanes` threads share a row, and each takes pieces of `kElements` columns from it.
  template <int kLanes, int kElements>
  struct Share {
    static constexpr int kRowsAtOnce = kCopyThreads / kLanes;
    static constexpr int kPieces = kWidth / (kLanes * kElements);

    __device__ __forceinline__ static int first_row() { return copier_index() / kLanes; }
    __device__ __forceinline__ static int column(int piece) {
      return (piece * kLanes + threadIdx.x % kLanes) * kElements;
    }
    __device__ __forceinline__ static int offset(int piece) {
      return piece * (kLanes * kElements / ptx::kPanelWidth) * kPanelBytes;
    }
    /// Where eight lanes span two panels, the second four use the odd chunk of each pair first, so that the
    /// eight meet in no bank.
    __device__ __forceinline__ static uint32_t stagger() {
      return kLanes * kElements > ptx::kPanelWidth ? (threadIdx.x & 4) * 4 : 0;
    }
    /// Of this thread's first piece of a row.
    __device__ __forceinline__ static uint32_t address(uint32_t tile, int row) {
      const uint32_t first = column(0);
      return tile + first / ptx::kPanelWidth * kPanelBytes +
             (ptx::swizzled(row, first % ptx::kPanelWidth / 8) ^ stagger());
    }

    __device__ __forceinline__ static void copy_row(uint32_t to, SourceRow from, int width) {
#pragma unroll
      for (int piece = 0; piece < kPieces; ++piece) {
        ptx::copy_16(to + offset(piece), from.data + column(piece) * (16 / kElements),
                     from.valid && column(piece) < width);
      }
    }

    __device__ __forceinline__ static void copy_slots(uint32_t tile, int width, const char* first,
                                                      const int* slots, int slot_bytes) {
      constexpr int kTurns = ceil_div(kRows, kRowsAtOnce);
      const bool has_last = first_row() + (kTurns - 1) * kRowsAtOnce < kRows;
      int own[kTurns];
#pragma unroll
      for (int turn = 0; turn < kTurns; ++turn)
        own[turn] = slots[turn + 1 < kTurns || has_last ? first_row() + turn * kRowsAtOnce : 0];
      // The swizzle repeats every eight rows, and so every two turns.
      const uint32_t addresses[2] = {address(tile, first_row()), address(tile, first_row() + kRowsAtOnce)};
#pragma unroll
      for (int turn = 0; turn < kTurns; ++turn) {
        if (turn + 1 == kTurns && !has_last) break;
        copy_row(addresses[turn % 2] + turn / 2 * 2 * kRowsAtOnce * ptx::kPanelRowBytes,
                 {first + int64_t{own[turn]} * slot_bytes, own[turn] >= 0}, width);
      }
    }
  };
  using Plain = Share<8, 8>;
  using Packed = Share<kWidth % 128 == 0 ? 8 : 4, 16>;

  template <DType kType>
  __device__ __forceinline__ static uint4 widen_eight(uint32_t first, uint32_t second) {
    return {ptx::widen_e4m3_pair<kType>(first), ptx::widen_e4m3_pair<kType>(first >> 16),
            ptx::widen_e4m3_pair<kType>(second), ptx::widen_e4m3_pair<kType>(second >> 16)};
  }
};

}  // namespace lockstep::gpu::attention
