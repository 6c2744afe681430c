// Fills a tile of panels in shared memory from rows anywhere in global memory.
#pragma once

#include "gpu/attention/control.cuh"
#include "gpu/ptx/convert.cuh"
#include "gpu/ptx/copy.cuh"
#include "gpu/ptx/wgmma.cuh"

namespace lockstep::gpu::attention {

/// All 128 loading threads call each function. A warp fills a quarter of the rows.
template <int kRows, int kWidth>
struct TileCopy {
  static constexpr int kPanels = kWidth / ptx::kPanelWidth;
  static constexpr int kPanelBytes = kRows * ptx::kPanelRowBytes;
  static constexpr int kBytes = kPanels * kPanelBytes;
  static constexpr int kWarpRows = kRows / 4;

  /// The row whose address this thread supplies. Where a warp has 16 rows, its halves repeat each other.
  __device__ __forceinline__ static int own_row() {
    return threadIdx.x / 32 * kWarpRows + threadIdx.x % kWarpRows;
  }

  /// Starts the copies. A null row, and columns past the vectors' width, become zeros. Rows of e4m3 land
  /// packed, for `widen` to finish.
  __device__ __forceinline__ static void gather(uint32_t tile, const Vectors& from, const char* own) {
    if (from.dtype == DType::e4m3) {
      const bool whole = from.width % 16 == 0;
      for_each_piece<kPackedLanes, 16>(tile, own, [&](uint32_t to, const char* row, int column) {
        if (whole) return ptx::copy_16(to, row + column, row != nullptr && column < from.width);
        ptx::copy_8(to, row + column, row != nullptr && column < from.width);
        ptx::copy_8(to + 8, row + column + 8, row != nullptr && column + 8 < from.width);
      });
    } else {
      for_each_piece<8, 8>(tile, own, [&](uint32_t to, const char* row, int column) {
        ptx::copy_16(to, row + 2 * column, row != nullptr && column < from.width);
      });
    }
  }

  /// Widens the e4m3 pieces that this thread copied, in place, once they have landed.
  template <DType kType>
  __device__ __forceinline__ static void widen(uint32_t tile) {
    constexpr int kPieces = kRows * kWidth / 16 / kWarpgroup;
    constexpr int kAtOnce = kPieces % 4 == 0 ? 4 : 2;
    constexpr int kPerRow = kWidth / (16 * kPackedLanes);
#pragma unroll 1
    for (int first = 0; first < kPieces; first += kAtOnce) {
      uint32_t at[kAtOnce];
      uint4 packed[kAtOnce];
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) {
        at[i] = tile + piece_offset<kPackedLanes, 16>((first + i) / kPerRow, (first + i) % kPerRow);
        packed[i] = ptx::load_shared_16(at[i]);
      }
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) {
        const uint4 p = packed[i];
        const bool swapped = staggered<kPackedLanes>() != 0;
        ptx::store_shared_16(at[i], widen_eight<kType>(swapped ? p.z : p.x, swapped ? p.w : p.y));
        ptx::store_shared_16(at[i] ^ 16, widen_eight<kType>(swapped ? p.x : p.z, swapped ? p.y : p.w));
      }
    }
  }

  /// Has the copy engine fetch the tile in boxes of `box_rows` keys. `own` is the place of this thread's row.
  __device__ __forceinline__ static void fetch_boxes(uint32_t tile, const CUtensorMap& map, int box_rows,
                                                     Place own, int kv_head, ptx::Barrier& landed) {
    if (threadIdx.x % 32 >= kWarpRows || (own_row() & (box_rows - 1)) != 0) return;
#pragma unroll
    for (int panel = 0; panel < kPanels; ++panel) {
      ptx::copy_box(tile + panel * kPanelBytes + own_row() * ptx::kPanelRowBytes, &map,
                    panel * ptx::kPanelWidth, kv_head, own.offset, own.page, landed);
    }
  }

 private:
  /// The lanes that share a row of e4m3, each with 16 elements at a time.
  static constexpr int kPackedLanes = kWidth % 128 == 0 ? 8 : 4;

  /// Eight lanes on one row of e4m3 span two panels. The second four use the odd chunk of each pair first, so
  /// that the eight meet in no bank.
  template <int kLanes>
  __device__ __forceinline__ static uint32_t staggered() {
    return kLanes == 8 ? (threadIdx.x & 4) * 4 : 0;
  }

  template <int kLanes>
  __device__ __forceinline__ static int row_in_warp(int turn) {
    return turn * (32 / kLanes) + threadIdx.x % 32 / kLanes;
  }

  template <int kLanes, int kElements>
  __device__ __forceinline__ static int column_of(int piece) {
    return (piece * kLanes + threadIdx.x % kLanes) * kElements;
  }

  template <int kLanes, int kElements>
  __device__ __forceinline__ static uint32_t piece_offset(int turn, int piece) {
    const int column = column_of<kLanes, kElements>(0);
    const int row = threadIdx.x / 32 * kWarpRows + row_in_warp<kLanes>(turn);
    const uint32_t offset =
        (piece * (kLanes * kElements / ptx::kPanelWidth) + column / ptx::kPanelWidth) * kPanelBytes +
        ptx::swizzled(row, column % ptx::kPanelWidth / 8);
    return kElements == 16 ? offset ^ staggered<kLanes>() : offset;
  }

  /// Calls `copy(to, row, column)` for each of this thread's pieces of `kElements` columns.
  template <int kLanes, int kElements, class Copy>
  __device__ __forceinline__ static void for_each_piece(uint32_t tile, const char* own, const Copy& copy) {
#pragma unroll 4
    for (int turn = 0; turn < kWarpRows * kLanes / 32; ++turn) {
      const auto* row = reinterpret_cast<const char*>(
          __shfl_sync(kAllLanes, reinterpret_cast<uintptr_t>(own), row_in_warp<kLanes>(turn)));
#pragma unroll
      for (int piece = 0; piece < kWidth / (kLanes * kElements); ++piece) {
        copy(tile + piece_offset<kLanes, kElements>(turn, piece), row, column_of<kLanes, kElements>(piece));
      }
    }
  }

  template <DType kType>
  __device__ __forceinline__ static uint4 widen_eight(uint32_t first, uint32_t second) {
    return {ptx::widen_e4m3_pair<kType>(first), ptx::widen_e4m3_pair<kType>(first >> 16),
            ptx::widen_e4m3_pair<kType>(second), ptx::widen_e4m3_pair<kType>(second >> 16)};
  }
};

}  // namespace lockstep::gpu::attention
