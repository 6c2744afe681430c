// Fills a tile of panels in shared memory from rows anywhere in global memory.
#pragma once

#include "gpu/attention/control.cuh"
#include "gpu/ptx/convert.cuh"
#include "gpu/ptx/copy.cuh"
#include "gpu/ptx/wgmma.cuh"

namespace lockstep::gpu::attention {

/// Where a tile's rows come from. A row with kNoSlot, and columns past the vectors' width, become zeros.
struct RowList {
  const Vectors& vectors;
  const SlotStrides& strides;
  const char* first;  ///< Slot 0.
  int first_column;
  const int* slots;
  bool whole;  ///< No row has kNoSlot.
  ptx::CachePolicy policy;
};

template <int kRows, int kWidth>
struct TileCopy {
  static constexpr int kPanels = kWidth / ptx::kPanelWidth;
  static constexpr int kPanelBytes = kRows * ptx::kPanelRowBytes;
  static constexpr int kBytes = kPanels * kPanelBytes;

  /// Starts this copier's share of the copies. Rows of e4m3 land packed, for `widen` to finish.
  __device__ __forceinline__ static void gather(uint32_t tile, const RowList& rows,
                                                const Divisor& by_page_size) {
    const uint32_t thread = fresh_thread() - 32;
    if (rows.vectors.dtype == DType::e4m3)
      return gather<Packed<kCopyThreads>>(tile, {thread}, rows, by_page_size);
    gather<Plain>(tile, {thread}, rows, by_page_size);
  }

  /// Whether gather_whole can read these vectors.
  __device__ __forceinline__ static bool is_plain(const Vectors& vectors, const SlotStrides& strides,
                                                  int width) {
    return vectors.dtype != DType::e4m3 && strides.regular && vectors.width == width;
  }

  /// `gather` in the fewest instructions, where every row has a slot. A warp takes eight rows at a time.
  __device__ __forceinline__ static void gather_whole(uint32_t tile, const RowList& rows, int warp) {
    constexpr int kStride = 8 * kCopyThreads / 32;
    constexpr int kTurns = ceil_div(kRows, kStride);
    const int chunk = threadIdx.x % 8;
    const uint32_t row = threadIdx.x / 8 * 2 - 8;
    const uint32_t to[2] = {ptx::copy_target(tile, row, chunk), ptx::copy_target(tile, row + 1, chunk)};
    const char* first = rows.first + 2 * rows.first_column + 16 * chunk;
    const bool has_last = 8 * warp + (kTurns - 1) * kStride < kRows;
    int2 slots[kTurns];
#pragma unroll
    for (int turn = 0; turn < kTurns; ++turn) {
      if (turn + 1 < kTurns || has_last)
        slots[turn] = *reinterpret_cast<const int2*>(rows.slots + row + turn * kStride);
    }
#pragma unroll
    for (int turn = 0; turn < kTurns; ++turn) {
      if (turn + 1 == kTurns && !has_last) break;
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        const char* from =
            ptx::indexed(first, i == 0 ? slots[turn].x : slots[turn].y, rows.strides.slot_bytes);
#pragma unroll
        for (int panel = 0; panel < kPanels; ++panel) {
          ptx::copy_16(to[i] + turn * kStride * ptx::kPanelRowBytes + panel * kPanelBytes,
                       from + panel * ptx::kPanelRowBytes, true, rows.policy);
        }
      }
    }
  }

  /// Widens packed e4m3 in place, for the tensor cores. Copiers widen just the pieces that they copied.
  template <DType kType, int kThreads>
  __device__ __forceinline__ static void widen(uint32_t tile, uint32_t thread) {
    using Own = Packed<kThreads>;
    const Own own{thread};
    // Few pieces at a time: unrolled further, the loop pushes the main loop out of the instruction cache.
    constexpr int kTurns = Own::kPieces > 2 ? 1 : kThreads == kWarpgroup && Own::kPieces == 1 ? 4 : 2;
    const bool swapped = own.stagger() != 0;
#pragma unroll 1
    for (int done = 0; done < kRows; done += kTurns * Own::kRowsAtOnce) {
      uint4 packed[kTurns][Own::kPieces];
      uint32_t at[kTurns];
      bool inside[kTurns];
#pragma unroll
      for (int turn = 0; turn < kTurns; ++turn) {
        const int row = done + own.first_row() + turn * Own::kRowsAtOnce;
        inside[turn] = kRows % (kTurns * Own::kRowsAtOnce) == 0 || row < kRows;
        at[turn] = own.address(tile, row);
#pragma unroll
        for (int piece = 0; piece < Own::kPieces; ++piece)
          packed[turn][piece] =
              inside[turn] ? ptx::load_shared_16(own.landing(tile, row) + Own::offset(piece)) : uint4{};
      }
      __syncwarp();  // The lanes of a row overwrite each other's pieces.
#pragma unroll
      for (int turn = 0; turn < kTurns; ++turn) {
        if (!inside[turn]) continue;
#pragma unroll
        for (int piece = 0; piece < Own::kPieces; ++piece) {
          const uint4 p = packed[turn][piece];
          ptx::store_shared_16(at[turn] + Own::offset(piece),
                               ptx::widen_e4m3_eight<kType>(swapped ? p.z : p.x, swapped ? p.w : p.y));
          ptx::store_shared_16((at[turn] ^ 16) + Own::offset(piece),
                               ptx::widen_e4m3_eight<kType>(swapped ? p.x : p.z, swapped ? p.y : p.w));
        }
      }
    }
    ptx::fence_async_proxy();
  }

  /// One thread of copying warp `warp` has the copy engine fetch that warp's boxes.
  __device__ __forceinline__ static void fetch_boxes(uint32_t tile, const CUtensorMap& map, int first_column,
                                                     int box_rows, const Order& order, int warp,
                                                     ptx::Barrier& landed, ptx::CachePolicy policy) {
#pragma unroll 1
    for (int box = warp; box * box_rows < kRows; box += kCopyThreads / 32) {
      const int2 place = reinterpret_cast<const int2*>(order.slots)[box];
#pragma unroll
      for (int panel = 0; panel < kPanels; ++panel) {
        ptx::copy_box(tile + panel * kPanelBytes + box * box_rows * ptx::kPanelRowBytes, &map,
                      first_column + panel * ptx::kPanelWidth, order.kv_head, place.y, place.x, landed,
                      policy);
      }
    }
  }

 private:
  /// One of `kThreads` threads, of which `kLanes` share a row. Each takes 16-byte pieces of `kElements`
  /// columns.
  template <int kThreads, int kLanes, int kElements>
  struct Share {
    static constexpr int kElementBytes = 16 / kElements;
    static constexpr int kRowsAtOnce = kThreads / kLanes;
    static constexpr int kPieceColumns = kLanes * kElements;
    static constexpr int kPieces = kWidth / kPieceColumns;
    uint32_t thread;

    [[nodiscard]] __device__ __forceinline__ int first_row() const { return thread / kLanes; }
    [[nodiscard]] __device__ __forceinline__ uint32_t first_column() const {
      return thread % kLanes * kElements;
    }
    /// Where eight lanes span two panels, the second four use the odd chunk of each pair first, so that the
    /// eight meet in no bank.
    [[nodiscard]] __device__ __forceinline__ uint32_t stagger() const {
      return kPieceColumns > ptx::kPanelWidth ? (thread & 4) * 4 : 0;
    }
    /// Of this thread's first piece of a row.
    [[nodiscard]] __device__ __forceinline__ uint32_t address(uint32_t tile, int row) const {
      return tile + first_column() / ptx::kPanelWidth * kPanelBytes +
             (ptx::swizzled(row, first_column() % ptx::kPanelWidth / 8) ^ stagger());
    }
    /// Where that piece is copied to. Packed pieces stay side by side, which cp.async writes much faster.
    [[nodiscard]] __device__ __forceinline__ uint32_t landing(uint32_t tile, int row) const {
      return kElementBytes == 2
                 ? address(tile, row)
                 : tile + row * ptx::kPanelRowBytes + (kLanes == 4 ? row % 2 * 64 : 0) + first_column();
    }
    __device__ __forceinline__ static int offset(int piece) {
      return piece * (kPieceColumns / ptx::kPanelWidth) * kPanelBytes;
    }
  };
  using Plain = Share<kCopyThreads, 8, 8>;
  template <int kThreads>
  using Packed = Share<kThreads, kWidth % 128 == 0 ? 8 : 4, 16>;

  template <class Own>
  __device__ __forceinline__ static void gather(uint32_t tile, Own own, const RowList& rows,
                                                const Divisor& by_page_size) {
    const char* first = rows.first + (rows.first_column + own.first_column()) * Own::kElementBytes;
    const int columns_left = rows.vectors.width - rows.first_column - own.first_column();
    if (!rows.strides.regular) return gather_irregular(tile, own, rows, by_page_size, first, columns_left);

    if (Own::kElementBytes == 1 && rows.whole && rows.vectors.width - rows.first_column >= kWidth)
      return gather_regular<true>(tile, own, rows, first, columns_left);
    gather_regular<false>(tile, own, rows, first, columns_left);
  }

  template <bool kWhole, class Own>
  __device__ __forceinline__ static void gather_regular(uint32_t tile, Own own, const RowList& rows,
                                                        const char* first, int columns_left) {
    constexpr int kTurns = ceil_div(kRows, Own::kRowsAtOnce);
    const bool has_last = own.first_row() + (kTurns - 1) * Own::kRowsAtOnce < kRows;
    int slots[kTurns];
#pragma unroll
    for (int turn = 0; turn < kTurns; ++turn) {
      slots[turn] = rows.slots[turn + 1 < kTurns || has_last ? own.first_row() + turn * Own::kRowsAtOnce : 0];
    }
    // The swizzle repeats every eight rows, and so every two turns.
    const uint32_t addresses[2] = {own.landing(tile, own.first_row()),
                                   own.landing(tile, own.first_row() + Own::kRowsAtOnce)};
#pragma unroll
    for (int turn = 0; turn < kTurns; ++turn) {
      if (turn + 1 == kTurns && !has_last) break;
      const char* row = ptx::indexed(first, slots[turn], rows.strides.slot_bytes);
#pragma unroll
      for (int piece = 0; piece < Own::kPieces; ++piece) {
        ptx::copy_16(
            addresses[turn % 2] + turn / 2 * 2 * Own::kRowsAtOnce * ptx::kPanelRowBytes + Own::offset(piece),
            row + piece * Own::kPieceColumns * Own::kElementBytes,
            kWhole || (slots[turn] >= 0 && piece * Own::kPieceColumns < columns_left), rows.policy);
      }
    }
  }

  /// For pages with gaps between them, and e4m3 rows that are aligned to only 8 bytes.
  template <class Own>
  __device__ __forceinline__ static void gather_irregular(uint32_t tile, Own own, const RowList& rows,
                                                          const Divisor& by_page_size, const char* first,
                                                          int columns_left) {
#pragma unroll 1
    for (int row = own.first_row(); row < kRows; row += Own::kRowsAtOnce) {
      const int slot = rows.slots[row];
      const char* from = ptx::indexed(first, slot, rows.strides.slot_bytes) +
                         by_page_size.divide(slot) * rows.strides.gap_bytes;
#pragma unroll
      for (int piece = 0; piece < Own::kPieces; ++piece) {
        const uint32_t to = own.landing(tile, row) + Own::offset(piece);
        const int column = piece * Own::kPieceColumns;
        if constexpr (Own::kElementBytes == 2) {
          ptx::copy_16(to, from + 2 * column, slot >= 0 && column < columns_left);
        } else {
          ptx::copy_8(to, from + column, slot >= 0 && column < columns_left);
          ptx::copy_8(to + 8, from + column + 8, slot >= 0 && column + 8 < columns_left);
        }
      }
    }
  }
};

}  // namespace lockstep::gpu::attention
