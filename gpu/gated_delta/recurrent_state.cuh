// The recurrent kernel's state, in registers.
#pragma once

#include "gpu/gated_delta/recurrent_token.cuh"

namespace lockstep::gated_delta::kernels {

inline constexpr int kWarpColumns = 4 * kWarp / kPartials;

__device__ __forceinline__ void store_quad(const TokenArray& array, int64_t i, const Quad& x) {
  if (array.dtype == DType::f32) {
    *reinterpret_cast<Quad*>(static_cast<float*>(array.data) + i) = x;
    return;
  }
  const auto pair = [&](int first) {
    return array.dtype == DType::bf16 ? ptx::narrow_pair<DType::bf16>(x.at[first], x.at[first + 1])
                                      : ptx::narrow_pair<DType::f16>(x.at[first], x.at[first + 1]);
  };
  *reinterpret_cast<uint2*>(static_cast<uint16_t*>(array.data) + i) = {pair(0), pair(2)};
}

/// Asks the L2 cache for a block's share of a state.
template <bool kByColumns>
__device__ __forceinline__ void prefetch_state(const Problem& p, const Slice& slice, int row) {
  constexpr int kLine = ptx::kCacheLineBytes / sizeof(float);
  const float* matrix = p.initial_state.matrix<float>(row, slice.head);
  if (matrix == nullptr) return;
  const int thread = static_cast<int>(threadIdx.x);
  const int key = kByColumns ? thread % 4 * kLine : thread;
  if (key >= p.k.width) return;
#pragma unroll 1
  for (int column = slice.first_column + (kByColumns ? thread / 4 : 0); column < slice.end_column;
       column += kLine) {
    ptx::prefetch_line(matrix + p.initial_state.index(key, column));
  }
}

/// A thread's share of a state: four columns, and the rows of one partial sum. These are squares of 4 x 4,
/// which it keeps as memory does: row by row, or with kByColumns column by column.
template <int kRows, bool kByColumns>
class StateTile {
 public:
  __device__ __forceinline__ StateTile(const Problem& p, const Slice& slice)
      : part_(lane() / 4),
        quad_(threadIdx.x / kWarp * 4 + lane() % 4),
        column_(slice.first_column + 4 * quad_),
        rows_left_(column_ < slice.end_column ? p.k.width - kRun * part_ : 0) {}

  [[nodiscard]] __device__ __forceinline__ int column() const { return column_; }
  /// One thread for each four columns.
  [[nodiscard]] __device__ __forceinline__ bool writes_output() const { return part_ == 0 && rows_left_ > 0; }

  __device__ __forceinline__ void load(const StateArray& array, int row, int head) {
    for_each_quad(array, row, head, [](Quad& quad, const Quad* memory) { quad = *memory; });
  }

  __device__ __forceinline__ void store(const StateArray& array, int row, int head) {
    for_each_quad(array, row, head, [](const Quad& quad, Quad* memory) { *memory = quad; });
  }

  /// Takes in a token, and returns its output. A whole warp calls it.
  template <bool kRowDecay>
  __device__ __forceinline__ Quad step(const StagedToken<kRows>& token) {
    const Quad decay = token.column_decay[quad_];
    for_each(token.k, [&](float& s, float /*k*/, int c) { s *= decay.at[c]; });
    if constexpr (kRowDecay)
      for_each(token.row_decay, [](float& s, float row_decay, int /*c*/) { s *= row_decay; });
    const Quad recalled = dot(token.k);
    __syncwarp();  // Makes the compiler read k again, which is cheaper than keeping it in registers.
    const Quad v = token.v[quad_];
    Quad d = token.beta[quad_];
#pragma unroll
    for (int c = 0; c < 4; ++c) d.at[c] *= v.at[c] - recalled.at[c];
    for_each(token.k, [&](float& s, float k, int c) { s = fmaf(k, d.at[c], s); });
    return dot(token.q);
  }

 private:
  static constexpr int kSquares = kRows / kRun / kPartials;
  static constexpr int kRowsApart = kRun * kPartials;

  /// Calls visit(quad, its address) for the quads that a state has.
  template <class Visit>
  __device__ __forceinline__ void for_each_quad(const StateArray& array, int row, int head,
                                                const Visit& visit) {
    float* matrix = array.matrix<float>(row, head);
    if (matrix == nullptr) return;
    Quad* corner = reinterpret_cast<Quad*>(matrix + array.index(kRun * part_, column_));
    const uint32_t stride = static_cast<uint32_t>(kByColumns ? array.value_stride : array.key_stride) / 4;
#pragma unroll
    for (int square = 0; square < kSquares; ++square) {
      if (square * kRowsApart >= rows_left_) break;
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        visit(squares_[square][i], kByColumns ? corner + i * stride + square * kRowsApart / 4
                                              : corner + (square * kRowsApart + i) * stride);
      }
    }
  }

  /// Calls visit(element, the entry of `by_row` for its row, its column), with rows rising.
  template <class Visit>
  __device__ __forceinline__ void for_each(const Quad* by_row, const Visit& visit) {
#pragma unroll
    for (int square = 0; square < kSquares; ++square) {
      const Quad entries = by_row[part_ + square * kPartials];
#pragma unroll
      for (int i = 0; i < 16; ++i) {
        const int r = i / 4;
        const int c = i % 4;
        visit(kByColumns ? squares_[square][c].at[r] : squares_[square][r].at[c], entries.at[r], c);
      }
    }
  }

  __device__ __forceinline__ Quad dot(const Quad* vector) {
    Quad sums{};
    for_each(vector, [&](float s, float x, int c) { sums.at[c] = fmaf(s, x, sums.at[c]); });
#pragma unroll
    for (int distance = 4; distance < kWarp; distance *= 2) {
#pragma unroll
      for (float& sum : sums.at) sum += __shfl_xor_sync(kAllLanes, sum, distance);
    }
    return sums;
  }

  int part_, quad_, column_, rows_left_;
  Quad squares_[kSquares][4] = {};
};

}  // namespace lockstep::gated_delta::kernels
