// A thread's share of the output: the open segment's accumulators, the folded state, and the final write.
#pragma once

#include "gpu/attention/softmax.cuh"
#include "gpu/ptx/wgmma.cuh"

namespace lockstep::gpu::attention {

template <HeadClass kClass, DType kType>
class Output {
  static constexpr Geometry kGeometry = geometry_of(kClass);
  static constexpr int kPerRow = kGeometry.columns() / 4;
  static constexpr int kValueWidth = kGeometry.shape.value_width;
  static constexpr int kFoldedBytes = kGeometry.folded_bytes();
  static constexpr bool kFoldsInShared = kGeometry.folds_in_shared;

 public:
  float o[2 * kPerRow];

  __device__ __forceinline__ Output(const Params& params, int warpgroup)
      : params_(params), warpgroup_(warpgroup) {
    ptx::clear(o);
  }

  __device__ __forceinline__ void scale(const float (&shrink)[2]) {
#pragma unroll
    for (int i = 0; i < 2 * kPerRow; ++i) o[i] *= shrink[i / 2 % 2];
  }

  /// Folds the accumulators, as a finished segment, into the folded state.
  __device__ __forceinline__ void fold_away(const Item& item, const Rows& rows,
                                            const Normaliser (&segment)[2]) {
#pragma unroll
    for (int h = 0; h < 2; ++h) {
      if (h == 1 && rows.thin) break;
      const Fold fold = fold_in(h, segment[h]);
      if (!kFoldsInShared && rows.first + h * kThinRows >= item.rows.end) continue;
      float4* folded = folded_row(h);
      const auto keep = [folded](int i, float4 four) { folded[i / 4 * kWarpgroup] = four; };
      if (has_folded_) {
        fold_row(fold, h, folded, keep);
      } else {  // A fold into the empty state changes nothing.
#pragma unroll
        for (int i = 0; i < kPerRow; i += 4) keep(i, {at(h, i), at(h, i + 1), at(h, i + 2), at(h, i + 3)});
      }
    }
    has_folded_ = true;
  }

  /// Folds the last segment, and writes the rows to the output or to the pool.
  __device__ __forceinline__ void finish(const Item& item, const Rows& rows, const Normaliser (&segment)[2],
                                         int first_column) {
#pragma unroll
    for (int h = 0; h < 2; ++h) {
      if (h == 1 && rows.thin) break;
      const int row = rows.first + h * kThinRows;
      const bool valid = row < item.rows.end;
      const Fold fold = fold_in(h, segment[h]);
      float columns[kPerRow];
#pragma unroll
      for (int i = 0; i < kPerRow; ++i) columns[i] = at(h, i);
      if (has_folded_ && valid) {
        fold_row(fold, h, folded_row(h), [&columns](int i, float4 four) {
          columns[i] = four.x, columns[i + 1] = four.y, columns[i + 2] = four.z, columns[i + 3] = four.w;
        });
      }
      if (item.parts == 1) {
        write_result(item, columns, total_[h], row, valid, first_column);
      } else if (valid) {
        write_part(item, columns, total_[h], row, first_column);
      }
    }
  }

 private:
  __device__ __forceinline__ float at(int h, int i) const { return o[accumulator_of(h, i)]; }

  /// Elements i to i + 3 of row h are at index i / 4 * kWarpgroup.
  __device__ __forceinline__ float4* folded_row(int h) const {
    constexpr int kCount = kFoldedBytes / sizeof(float4);
    float4* own = kFoldsInShared ? reinterpret_cast<float4*>(Shared::base() + params_.shared.folded) +
                                       warpgroup_ * kCount
                                 : params_.folded + (2 * blockIdx.x + warpgroup_) * kCount;
    return own + h * kPerRow / 4 * kWarpgroup + fresh_thread() % kWarpgroup;
  }

  __device__ __forceinline__ Fold fold_in(int h, Normaliser segment) {
    return fold_into(total_[h], {segment.maximum, row_sum(segment.sum)});
  }

  /// Calls `take(i, elements i to i + 3)` over the folded row. Few reads are in flight, to spare registers.
  template <class Take>
  __device__ __forceinline__ void fold_row(const Fold& fold, int h, const float4* folded,
                                           const Take& take) const {
    constexpr int kAtOnce = kFoldsInShared || kClass == HeadClass::h192 ? 4 : 8;
#pragma unroll
    for (int first = 0; first < kPerRow / 4; first += kAtOnce) {
      float4 earlier[kAtOnce];
#pragma unroll
      for (int n = 0; n < kAtOnce; ++n) earlier[n] = folded[(first + n) * kWarpgroup];
#pragma unroll
      for (int n = 0; n < kAtOnce; ++n) {
        const int i = 4 * (first + n);
        take(i, {fold(earlier[n].x, at(h, i)), fold(earlier[n].y, at(h, i + 1)),
                 fold(earlier[n].z, at(h, i + 2)), fold(earlier[n].w, at(h, i + 3))});
      }
      asm volatile("" ::: "memory");
    }
  }

  /// The four threads of a row each hold a pair from four groups of 8 columns. Afterwards each holds one
  /// group.
  __device__ __forceinline__ static void transpose(uint32_t (&pairs)[4]) {
#pragma unroll
    for (int bit = 1; bit <= 2; bit *= 2) {
      const bool upper = (fresh_thread() & bit) != 0;
#pragma unroll
      for (int low = 0; low < 4; ++low) {
        if ((low & bit) != 0) continue;
        const uint32_t got = __shfl_xor_sync(kAllLanes, upper ? pairs[low] : pairs[low + bit], bit);
        pairs[low] = upper ? got : pairs[low];
        pairs[low + bit] = upper ? pairs[low + bit] : got;
      }
    }
  }

  __device__ __forceinline__ void write_result(const Item& item, const float (&columns)[kPerRow],
                                               Normaliser total, int row, bool valid, int first_column) {
    const AttentionProblem& p = params_.problem;
    const RowName name = name_of_row(p, item.kv_head, row);
    const int sequence = item.sequence.index;
    const int token = item.sequence.row(p, name.query);
    const Finish finish = finish_row(p, sequence, name.head, total);
    const int own_column = first_column + 8 * (fresh_thread() % 4);
    char* out = p.out.at(sequence, token, name.head) + 2 * own_column;
#pragma unroll
    for (int i = 0; i < kPerRow; i += 8) {
      uint32_t pairs[4];
#pragma unroll
      for (int n = 0; n < 4; ++n) {
        pairs[n] = ptx::narrow_pair<kType>(finish(columns[i + 2 * n]), finish(columns[i + 2 * n + 1]));
      }
      transpose(pairs);
      if (valid && own_column + 4 * i < p.out.width) {
        *reinterpret_cast<uint4*>(out + 8 * i) = {pairs[0], pairs[1], pairs[2], pairs[3]};
      }
    }
    if (valid && own_column == 0 && p.lse.data != nullptr) {
      *reinterpret_cast<float*>(p.lse.at(sequence, token, name.head)) = finish.lse;
    }
  }

  __device__ __forceinline__ void write_part(const Item& item, const float (&columns)[kPerRow],
                                             Normaliser total, int row, int first_column) {
    const AttentionProblem& p = params_.problem;
    const int slot = item.slot + row;
    const int own_column = first_column + 4 * (fresh_thread() % 4);
    float* to = params_.pool.outputs + int64_t{slot} * kValueWidth + own_column;
#pragma unroll
    for (int i = 0; i < kPerRow; i += 4) {
      *reinterpret_cast<float4*>(to + 4 * i) = {columns[i], columns[i + 1], columns[i + 2], columns[i + 3]};
    }
    if (own_column != 0) return;
    params_.pool.normalisers[slot] = total;
    if (item.part != 0) return;
    const RowName name = name_of_row(p, item.kv_head, row);
    params_.pool.rows[item.split_row + row] = {
        item.sequence.index, item.sequence.row(p, name.query), name.head, item.parts, slot, item.slot_stride};
  }

  const Params& params_;
  int warpgroup_;
  bool has_folded_ = false;
  Normaliser total_[2];
};

}  // namespace lockstep::gpu::attention
