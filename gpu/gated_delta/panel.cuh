// Panels: 64 tokens by 64 columns in shared memory, in the layout that wgmma reads.
#pragma once

#include "gpu/gated_delta/common.cuh"
#include "gpu/ptx/copy.cuh"
#include "gpu/ptx/wgmma.cuh"

namespace lockstep::gated_delta::kernels {

using ptx::kPanelWidth;
inline constexpr int kPanelBytes = kChunk * ptx::kPanelRowBytes;
inline constexpr int kPanelAlignment = 1024;

/// A warpgroup's accumulators for 64 rows by 64 columns. Entries [8b, 8b + 8) are the warp's block b.
using Accumulators = float[32];

struct alignas(kPanelAlignment) Panel {
  char bytes[kPanelBytes];

  [[nodiscard]] __device__ __forceinline__ uint32_t address() const { return ptx::shared_address(this); }
  /// The operand of a step whose terms are columns [16 step, 16 step + 16).
  [[nodiscard]] __device__ __forceinline__ ptx::Descriptor columns(int step) const {
    return ptx::Descriptor::of(address()) + step * kBlock * 2;
  }
  /// Likewise for rows, as a transposed operand.
  [[nodiscard]] __device__ __forceinline__ ptx::Descriptor rows(int step) const {
    return ptx::Descriptor::of(address(), kPanelBytes) + step * kBlock * ptx::kPanelRowBytes;
  }
  /// This lane's address for moving the block at (i, j), or with kTransposed for moving its transpose.
  template <bool kTransposed>
  [[nodiscard]] __device__ __forceinline__ uint32_t block(int i, int j) const {
    const int down = kTransposed ? lane() / 16 : lane() / 8 % 2;
    const int across = kTransposed ? lane() / 8 % 2 : lane() / 16;
    return address() + i * kBlock * ptx::kPanelRowBytes +
           ptx::swizzled(8 * down + lane() % 8, 2 * j + across);
  }
};

/// The block's dynamic shared memory, which must have kPanelAlignment bytes to spare.
template <class T>
__device__ __forceinline__ T* aligned_shared() {
  extern __shared__ char dynamic_shared[];
  return reinterpret_cast<T*>(dynamic_shared +
                              (-ptx::shared_address(dynamic_shared) & (kPanelAlignment - 1)));
}

/// A warpgroup moves a panel in pieces of 16 bytes, and a thread always gets the same four.
class Pieces {
 public:
  __device__ __forceinline__ Pieces(const TokenArray& array, const Span& chunk, int head)
      : first_(static_cast<uint16_t*>(array.data) + array.index(chunk, row(), head) + column()),
        stride_(kRowStep * array.token_stride),
        rows_(chunk.length - row()),
        columns_(array.width - column()) {}

  /// Calls visit(shared address, global address, whether the piece exists, token).
  template <class Visit>
  __device__ __forceinline__ void for_each(const Panel& panel, int first_column, const Visit& visit) const {
    const uint32_t address = panel.address() + ptx::swizzled(row(), column() / 8);
#pragma unroll
    for (int i = 0; i < kChunk / kRowStep; ++i) {
      visit(address + i * kRowStep * ptx::kPanelRowBytes,
            reinterpret_cast<uint4*>(first_ + i * stride_ + first_column),
            i * kRowStep < rows_ && first_column < columns_, row() + i * kRowStep);
    }
  }

  /// Starts copying columns [first_column, first_column + 64). What lies outside the chunk becomes zeros.
  __device__ __forceinline__ void load(const Panel& panel, int first_column) const {
    for_each(panel, first_column, [](uint32_t to, const uint4* from, bool exists, int /*token*/) {
      ptx::copy_16(to, from, exists);
    });
  }

  __device__ __forceinline__ void store(const Panel& panel, int first_column) const {
    for_each(panel, first_column, [](uint32_t from, uint4* to, bool exists, int /*token*/) {
      const uint4 piece = ptx::load_shared_16(from);
      if (exists) *to = piece;
    });
  }

 private:
  static constexpr int kRowStep = kWarpgroup / 8;
  __device__ __forceinline__ static int row() { return static_cast<int>(threadIdx.x) % kWarpgroup / 8; }
  __device__ __forceinline__ static int column() { return static_cast<int>(threadIdx.x) % 8 * 8; }

  uint16_t* first_;
  int64_t stride_;
  int rows_, columns_;
};

/// The row of accumulator `i` within its block, and its column within its panel.
__device__ __forceinline__ int row_of(int i) { return lane() / 4 + i / 2 % 2 * 8; }
__device__ __forceinline__ int column_of(int i) { return i / 4 * 8 + lane() % 4 * 2 + i % 2; }

/// The entries of an aligned array that go with the columns of this thread's first kCount accumulators.
template <int kCount>
class ByColumn {
 public:
  ByColumn() = default;
  __device__ __forceinline__ explicit ByColumn(const float* values) {
#pragma unroll
    for (int i = 0; i < kCount; i += 4)
      pairs_[i / 4] = *reinterpret_cast<const float2*>(values + column_of(i));
  }
  __device__ __forceinline__ float operator[](int i) const {
    return i % 2 == 0 ? pairs_[i / 4].x : pairs_[i / 4].y;
  }

 private:
  float2 pairs_[kCount / 4];
};

}  // namespace lockstep::gated_delta::kernels
