// The end of a segment in the decode kernel: folds its outputs, and keeps them or writes them out.
#pragma once

#include "gpu/attention/decode/products.cuh"
#include "metadata/attention/workspace.h"

namespace lockstep::gpu::attention::decode {

/// For each group of eight rows and each tile of 64 columns, an accumulating thread has two columns of two
/// rows.
template <class M>
class Closer {
  using Outputs = Product<M, true>;
  static constexpr int kTiles = Outputs::kTiles;
  static constexpr int kGroups = M::kRows / 8;

 public:
  __device__ __forceinline__ Closer(const Params& params, const Item& item)
      : params_(params),
        rows_(uniform(item.rows.size())),

        is_part_(uniform(item.parts) > 1) {}

  /// A fold into the empty state changes nothing, so an item's first segment has none.
  __device__ __forceinline__ void close(const typename Outputs::Sums& outputs, bool has_folded,
                                        bool ends_item) const {
#pragma unroll
    for (int group = 0; group < kGroups; ++group) {
      if (8 * group >= rows_) break;
      float4 fours[kTiles];  // x and z are the first row's.
#pragma unroll
      for (int tile = 0; tile < kTiles; ++tile) {
        const float* four = outputs + tile * Outputs::kPerTile + 4 * group;
        fours[tile] = {four[0], four[1], four[2], four[3]};
      }
      if (has_folded) fold(group, fours);
      if (!ends_item) {
#pragma unroll
        for (int tile = 0; tile < kTiles; ++tile) {
          if (first_row(group) < rows_) folded(group, tile) = fours[tile];
        }
      } else if (is_part_) {
        write_part(group, fours);
      } else {
        write_result(group, fours);
      }
    }
  }

 private:
  __device__ __forceinline__ static int first_row(int group) { return 8 * group + group_thread() % 4 * 2; }

  [[nodiscard]] __device__ __forceinline__ float4& folded(int group, int tile) const {
    static_assert(kGroups * kTiles * kGroupThreads * sizeof(float4) <= kFoldedBytesPerWorker);
    return params_.folded[((blockIdx.x * kGroups + group) * kTiles + tile) * kGroupThreads +
                          group_thread() % 4 * 32 + group_thread() / 4];
  }

  __device__ __forceinline__ void fold(int group, float4 (&fours)[kTiles]) const {
    if (first_row(group) >= rows_) return;
    const RowEnding* endings = M::get().endings + first_row(group);
    const Fold first = endings[0].fold;
    const Fold second = endings[1].fold;
#pragma unroll
    for (int tile = 0; tile < kTiles; ++tile) {
      const float4 earlier = folded(group, tile);
      float4& four = fours[tile];
      four = {first(earlier.x, four.x), second(earlier.y, four.y), first(earlier.z, four.z),
              second(earlier.w, four.w)};
    }
  }

  /// In PoolOrder::plain if the cache is packed, and otherwise by columns.
  __device__ __forceinline__ void write_part(int group, const float4 (&fours)[kTiles]) const {
#pragma unroll
    for (int h = 0; h < 2; ++h) {
      if (first_row(group) + h >= rows_) break;
      auto* to = reinterpret_cast<float2*>(M::get().endings[first_row(group) + h].to) + group_thread() / 4;
#pragma unroll
      for (int tile = 0; tile < kTiles; ++tile) {
        const float4& four = fours[tile];
        __stwb(to + 32 * tile, h == 0 ? float2{four.x, four.z} : float2{four.y, four.w});
      }
    }
  }

  /// A thread stores pairs of neighbouring columns. It has them if the cache is packed, and otherwise gets
  /// them by a transposition, for one row.
  __device__ __forceinline__ void write_result(int group, const float4 (&fours)[kTiles]) const {
    const RowEnding* endings = M::get().endings;
    const Finish first{endings[first_row(group)].factor};
    const Finish second{endings[first_row(group) + 1].factor};
    const int lane = group_thread() % 32;
#pragma unroll
    for (int h = 0; h < 2; ++h) {
      const int row = M::kPacked ? first_row(group) + h : 8 * group + lane / 4;
      const int column = group_thread() / 32 * 16 + (M::kPacked ? lane / 4 * 2 : 8 * h + lane % 4 * 2);
      auto* to = reinterpret_cast<uint32_t*>(endings[row].to + 2 * column);
#pragma unroll
      for (int tile = 0; tile < kTiles; ++tile) {
        const float4 four{first(fours[tile].x), second(fours[tile].y), first(fours[tile].z),
                          second(fours[tile].w)};
        const uint32_t pair =
            M::kPacked ? ptx::narrow_pair<M::kType>(h == 0 ? four.x : four.y, h == 0 ? four.z : four.w)
                       : ptx::transpose(
                             ptx::narrow_pair<M::kType>(h == 0 ? four.x : four.z, h == 0 ? four.y : four.w));
        if (row < rows_ && column + 64 * tile < params_.problem.out.width) __stwb(to + 32 * tile, pair);
      }
    }
  }

  const Params& params_;
  int rows_;
  bool is_part_;
};

}  // namespace lockstep::gpu::attention::decode
