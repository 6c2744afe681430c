// A thread's share of the output: the open segment's accumulators, the folded state, and the final write.
#pragma once

#include "gpu/attention/rows.cuh"
#include "gpu/ptx/copy.cuh"
#include "gpu/ptx/warp_matrix.cuh"
#include "gpu/ptx/wgmma.cuh"

namespace lockstep::gpu::attention {

template <HeadClass kClass, DType kType>
class Output {
  static constexpr Geometry kGeometry = geometry_of(kClass);
  static constexpr int kColumns = kGeometry.columns();
  static constexpr int kFours = kColumns / 8;
  static constexpr int kValueWidth = kGeometry.shape.value_width;
  static constexpr bool kFoldsInShared = kGeometry.folds_in_shared, kLatent = kGeometry.latent;

 public:
  /// What is left to do for a lane's own row, once the last product is in.
  struct Ending {
    Fold fold;
    Finish finish;
    char* to;  ///< Null if the item has no such row.
    bool pooled;
  };

  float (&o)[4 * kFours];

  __device__ __forceinline__ Output(const Params& params, int warpgroup, float (&accumulators)[4 * kFours])
      : o(accumulators), params_(params), warpgroup_(warpgroup) {}

  __device__ __forceinline__ void scale(const float (&shrink)[2]) {
#pragma unroll
    for (int i = 0; i < 4 * kFours; ++i) o[i] *= shrink[i / 2 % 2];
  }

  /// Folds the accumulators, as a finished segment, into the folded state.
  __device__ __forceinline__ void fold_away(const Rows& rows, Normaliser own_segment) {
    if (!rows.in_use) return;
    const Fold fold = fold_into(total_, own_segment);
    float4* state = folded();
    for_each_piece(fold, [state](int piece, const Piece& values) {
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const float4 four{values[4 * i], values[4 * i + 1], values[4 * i + 2], values[4 * i + 3]};
        if constexpr (kFoldsInShared)
          state[32 * (4 * piece + i)] = four;
        else
          ptx::store_global_16(state + 32 * (4 * piece + i), four, ptx::CachePolicy::evict_last);
      }
    });
    has_folded_ = true;
  }

  /// Does all of the end that does not need the accumulators.
  __device__ __forceinline__ Ending plan_end(const Item& item, const Rows& rows, Normaliser own_segment) {
    const AttentionProblem& p = params_.problem;
    Ending end{fold_into(total_, own_segment), {}, nullptr, uniform(item.parts) > 1};
    if (rows.own >= item.rows.end) return end;
    const bool keeps_record = fresh_thread() % 4 < 2 && first_column() == 0;
    if (end.pooled) {
      end.to = reinterpret_cast<char*>(params_.pool.outputs + int64_t{item.slot + rows.own} * kValueWidth);
      if (keeps_record) record_part(params_, item, rows.own, total_);
      return end;
    }
    const RowName name = name_of_row(p, item.kv_head, rows.own);
    const int sequence = item.sequence.index;
    const int token = item.sequence.row(p, name.query);
    end.to = p.out.at(sequence, token, name.head);
    end.finish = params_.plain_rows ? finish_row(as_plain_rows(p), sequence, name.head, total_)
                                    : finish_row(p, sequence, name.head, total_);
    if (keeps_record && p.lse.data != nullptr)
      *reinterpret_cast<float*>(p.lse.at(sequence, token, name.head)) = end.finish.lse;
    return end;
  }

  /// Folds the last segment, and writes the rows to the output or to the pool.
  __device__ __forceinline__ void write(const Rows& rows, const Ending& end) {
    if (!rows.in_use) return;
    char* to[2];
#pragma unroll
    for (int h = 0; h < 2; ++h)
      to[h] = reinterpret_cast<char*>(of_row(h, reinterpret_cast<uintptr_t>(end.to)));
    if (end.pooled) {
      write_part(to, end);
    } else {
      write_result(to, end);
    }
  }

 private:
  /// A thread's share of 32 columns, in the order of the accumulators.
  using Piece = float[16];

  __device__ __forceinline__ int first_column() const { return kLatent ? warpgroup_ * kColumns : 0; }
  __device__ __forceinline__ int scratch(uint32_t thread) const {
    return geometry_of(kClass).scratch_at(warpgroup_, thread / 32 % 4);
  }

  /// Accumulators 4i to 4i + 3 are at index 32i. L2 is asked to keep them from a write to the next read.
  __device__ __forceinline__ float4* folded() const {
    const uint32_t thread = fresh_thread();
    float4* warps = kFoldsInShared ? reinterpret_cast<float4*>(Shared::base() + scratch(thread))
                                   : params_.folded + (8 * blockIdx.x + thread / 32 - 4) * (32 * kFours);
    return warps + thread % 32;
  }

  /// Calls `take` on each piece of the accumulators, folded into the state.
  template <class Take>
  __device__ __forceinline__ void for_each_piece(const Fold& own, const Take& take) const {
    if (!has_folded_) {  // A fold into the empty state changes nothing.
#pragma unroll
      for (int piece = 0; piece < kFours / 4; ++piece) {
        Piece values;
#pragma unroll
        for (int i = 0; i < 16; ++i) values[i] = o[16 * piece + i];
        take(piece, values);
      }
      return;
    }
    // Reads run ahead as far as the registers allow.
    constexpr int kAhead = 8;
    const float4* state = folded();
    const auto read = [state](int i) {
      return kFoldsInShared ? state[32 * i]
                            : ptx::load_global_16(state + 32 * i, ptx::CachePolicy::evict_first);
    };
    float4 earlier[kFours];
#pragma unroll
    for (int i = 0; i < kAhead; ++i) earlier[i] = read(i);
    const Fold first{of_row(0, own.earlier), of_row(0, own.later)};
    const Fold second{of_row(1, own.earlier), of_row(1, own.later)};
#pragma unroll
    for (int piece = 0; piece < kFours / 4; ++piece) {
      Piece values;
#pragma unroll
      for (int n = 0; n < 4; ++n) {
        const int i = 4 * piece + n;
        values[4 * n] = first(earlier[i].x, o[4 * i]);
        values[4 * n + 1] = first(earlier[i].y, o[4 * i + 1]);
        values[4 * n + 2] = second(earlier[i].z, o[4 * i + 2]);
        values[4 * n + 3] = second(earlier[i].w, o[4 * i + 3]);
      }
      take(piece, values);
#pragma unroll
      for (int i = 4 * piece + kAhead; i < lesser(4 * piece + kAhead + 4, kFours); ++i) earlier[i] = read(i);
    }
  }

  /// Pieces pass through the start of the warp's scratch, so that a thread stores eight neighbours at once.
  __device__ __forceinline__ void write_result(char* const (&to)[2], const Ending& end) const {
    const uint32_t thread = fresh_thread();
    const auto place = [this, thread](int row, int chunk) {
      return Shared::address(scratch(thread)) + chunk * 128 + (row + 2 * chunk) % 8 * 16;
    };
    const uint32_t given = place(thread % 8, thread / 8 % 4), taken = place(thread / 4 % 8, thread % 4);
    const int own_column = first_column() + 8 * (thread % 4);
    const int columns = params_.problem.out.width - own_column;
    const Finish finish[2] = {{of_row(0, end.finish.factor)}, {of_row(1, end.finish.factor)}};
    uint4 eights[2] = {};
    const auto store = [&](int piece, int h) {
      if (to[h] != nullptr && 32 * piece < columns)
        ptx::store_global_16(to[h] + 2 * own_column + 64 * piece, eights[h]);
    };
    for_each_piece(end.fold, [&](int piece, const Piece& values) {
      ptx::Block rounded[2];
#pragma unroll
      for (int h = 0; h < 2; ++h) {
        float row[8];
#pragma unroll
        for (int i = 0; i < 8; ++i) row[i] = finish[h](values[accumulator_of(h, i)]);
        rounded[h] = ptx::narrow_block<kType>(row);
      }
#pragma unroll
      for (int h = 0; h < 2; ++h) {
        if (piece > 0) store(piece - 1, h);  // A piece late, when it has come back.
        __syncwarp();
        ptx::store_block<false>(given, rounded[h]);
        __syncwarp();
        eights[h] = ptx::load_shared_16(taken);
      }
    });
    store(kColumns / 32 - 1, 0);
    store(kColumns / 32 - 1, 1);
  }

  __device__ __forceinline__ void write_part(char* const (&to)[2], const Ending& end) const {
    const int own_column = first_column() + 4 * (fresh_thread() % 4);
    for_each_piece(end.fold, [&](int piece, const Piece& values) {
#pragma unroll
      for (int h = 0; h < 2; ++h) {
        const auto bits = [&](int i) { return bits_of(values[accumulator_of(h, i)]); };
#pragma unroll
        for (int i = 0; i < 8; i += 4) {
          if (to[h] != nullptr)
            ptx::store_global_16(to[h] + 4 * (own_column + 32 * piece + 4 * i),
                                 {bits(i), bits(i + 1), bits(i + 2), bits(i + 3)});
        }
      }
    });
  }

  const Params& params_;
  int warpgroup_;
  bool has_folded_ = false;
  Normaliser total_;  ///< Of the lane's own row.
};

}  // namespace lockstep::gpu::attention
