// The decode kernel's second warpgroup: from queries and keys to weights.
#pragma once

#include "gpu/attention/decode/products.cuh"
#include "gpu/attention/decode/queries.cuh"

namespace lockstep::gpu::attention::decode {

template <class M>
class Scorer {
 public:
  __device__ __forceinline__ explicit Scorer(const Params& params) : params_(params), p_(params.problem) {}

  __device__ __forceinline__ void run() {
    M::get().for_each_item(guess_, [&](const Item& item) { score(item); });
  }

 private:
  using Dots = Product<M, false>;
  /// In the softmax a thread has eight neighbouring keys of one row. Rows are taken in passes.
  static constexpr int kRowThreads = M::kBlock / 8;
  static constexpr int kPassRows = kGroupThreads / kRowThreads;
  static constexpr int kPasses = M::kRows / kPassRows;

  /// A row's thread n keeps the row that it and its neighbours have in pass n. Rows past the tile's
  /// last hold any values, and nothing reads their results.
  struct Row {
    Range visible;
    ScoreRule rule;
    float maximum;
  };

  __device__ __forceinline__ void score(const Item& item) {
    M& m = M::get();
    const int rows = uniform(item.rows.size());
    guess_.wait_for_inputs();
    Queries<M>(p_).load(item, rows);
    Row row = own_row(item);
    if (!guess_.holds()) return m.discard_block(ring_, 0, M::kScoredPieces);
    ptx::fence_async_proxy();
    ptx::named_sync<kGroupThreads>(kScorers);
    Blocks blocks(params_.policy.grid, item);
    const bool transformed = uniform(row.rule.kind != ScoreRule::Kind::plain);
    int segment_end = 0;
    do {
      typename Dots::Sums dots;
#pragma unroll
      for (int piece = 0; piece < M::kPieces; ++piece, ring_.advance(M::kRingSize)) {
        if (piece >= M::kScoredPieces) continue;
        m.pieces[ring_.index].full.wait(ring_.parity);
        Dots::run(dots, piece, m.ring[ring_.index], m.queries, piece > 0);
        if constexpr (!M::kLatent) arrive_as_warp(m.pieces[ring_.index].empty);
      }
      m.weights_free[buffer_.index].wait(buffer_.parity ^ 1);
      store_dots(dots, rows);
      ptx::named_sync<kGroupThreads>(kScorers);
      if (blocks.block().begin >= segment_end) {
        row.maximum = -INFINITY;
        segment_end = params_.policy.grid.segment_at(blocks.block().begin).end;
      }
      if (transformed) transform(row.rule, rows);
      if (kPasses > 1 && rows > kPassRows) {
        weigh<kPasses>(row, blocks);
      } else {
        weigh<1>(row, blocks);
      }
      ptx::fence_async_proxy();
      ptx::named_arrive<2 * kGroupThreads>(kWeightsFull + buffer_.index);
      buffer_.advance(2);
    } while (blocks.advance());
  }

  [[nodiscard]] __device__ __forceinline__ Row own_row(const Item& item) const {
    const int row = lesser(item.rows.begin + row_in(group_thread() % kRowThreads), item.rows.end - 1);
    const Query query = query_of(p_, item.sequence, p_.by_group.divide(row));
    return {query.visible, score_rule(p_, item.sequence.index, item.kv_head, query.position), -INFINITY};
  }

  __device__ __forceinline__ void store_dots(const typename Dots::Sums& dots, int rows) const {
    const int key = group_thread() / 32 * 16 + group_thread() % 32 / 4;
    auto* scores = M::get().scores[buffer_.index] + group_thread() % 4 * 2;
#pragma unroll
    for (int group = 0; group < M::kRows / 8; ++group) {
      if (8 * group >= rows) break;
#pragma unroll
      for (int i = 0; i < M::kBlock / 16; ++i) {
        scores[8 * group + i % 2][key + i / 4 * 64 + i / 2 % 2 * 8] =
            dots[i / 4 * Dots::kPerTile + 4 * group + i % 4];
      }
    }
  }

  __device__ __forceinline__ static int row_in(int pass) {
    return pass * kPassRows + group_thread() / kRowThreads;
  }
  __device__ __forceinline__ static int first_key() { return group_thread() % kRowThreads * 8; }

  struct alignas(16) Eight {
    float values[8];
  };

  [[nodiscard]] __device__ __forceinline__ Eight& scores_in(int pass) const {
    return reinterpret_cast<Eight&>(M::get().scores[buffer_.index][row_in(pass)][first_key()]);
  }

  __device__ __forceinline__ void transform(const ScoreRule& rule, int rows) const {
#pragma unroll 1
    for (int pass = 0; pass * kPassRows < rows; ++pass) {
      Eight s = scores_in(pass);
#pragma unroll
      for (int i = 0; i < 8; ++i) s.values[i] = rule.score(s.values[i]);
      scores_in(pass) = s;
    }
  }

  /// Turns scores into weights. The passes run side by side, to hide each other's latency.
  template <int kCount>
  __device__ __forceinline__ void weigh(Row& own, const Blocks& blocks) const {
    Eight s[kCount];
    float top[kCount];
    const auto of_pass = [](auto value, int pass) {
      return __shfl_sync(kAllLanes, value, pass, kRowThreads);
    };
#pragma unroll
    for (int pass = 0; pass < kCount; ++pass) s[pass] = scores_in(pass);
    const Range visible = own.visible.meet(blocks.keys());
    if (__any_sync(kAllLanes, visible.size() < M::kBlock)) {
#pragma unroll
      for (int pass = 0; pass < kCount; ++pass) {
        const Range seen{of_pass(visible.begin, pass), of_pass(visible.end, pass)};
#pragma unroll
        for (int i = 0; i < 8; ++i) {
          if (!seen.contains(blocks.block().begin + first_key() + i)) s[pass].values[i] = -INFINITY;
        }
      }
    }
#pragma unroll
    for (int pass = 0; pass < kCount; ++pass) {
      const float* v = s[pass].values;
      top[pass] =
          fmaxf(fmaxf(fmaxf(v[0], v[1]), fmaxf(v[2], v[3])), fmaxf(fmaxf(v[4], v[5]), fmaxf(v[6], v[7])));
    }
#pragma unroll
    for (int distance = 1; distance < kRowThreads; distance *= 2) {
#pragma unroll
      for (int pass = 0; pass < kCount; ++pass)
        top[pass] = fmaxf(top[pass], __shfl_xor_sync(kAllLanes, top[pass], distance));
    }
    float factor[kCount];
    float before[kCount];
#pragma unroll
    for (int pass = 0; pass < kCount; ++pass) {
      factor[pass] = of_pass(own.rule.factor, pass);
      before[pass] = of_pass(own.maximum, pass);
    }
#pragma unroll
    for (int pass = 0; pass < kCount; ++pass) {
      const float maximum = next_maximum(top[pass] * factor[pass], before[pass]);
#pragma unroll
      for (int i = 0; i < 8; ++i)
        s[pass].values[i] = weight_of(s[pass].values[i], factor[pass], origin_of(maximum));
      store_weights(pass, s[pass]);
      if (first_key() == 8 * pass) {
        own.maximum = maximum;
        M::get().updates[buffer_.index][row_in(pass)] = {rescale(before[pass], maximum), maximum};
      }
    }
  }

  __device__ __forceinline__ void store_weights(int pass, const Eight& weights) const {
    scores_in(pass) = weights;
    char* panel = M::get().weights[buffer_.index] + first_key() / ptx::kPanelWidth * M::kRowPanelBytes;
    *reinterpret_cast<ptx::Block*>(panel + ptx::swizzled(row_in(pass), first_key() / 8 % 8)) =
        ptx::narrow_block<M::kType>(weights.values);
  }

  const Params& params_;
  const AttentionProblem& p_;
  RingPosition buffer_;
  RingPosition ring_;
  Guess guess_{params_, M::get().lengths, Guess::Role::scorer};
};

}  // namespace lockstep::gpu::attention::decode
