// A computing thread's two rows in the current item, and the keys that they see.
//
// Four lanes share both rows. What is the same for a whole row is worked out once: by the even lanes for the
// first row, and by the odd lanes for the second. That is a lane's own row.
#pragma once

#include <array>

#include "gpu/attention/control.cuh"

namespace lockstep::gpu::attention {

/// Where element i of a thread's row h is among the accumulators.
__device__ __forceinline__ constexpr int accumulator_of(int h, int i) { return i / 2 * 4 + 2 * h + i % 2; }

/// What the lanes that own row h have.
template <class T>
__device__ __forceinline__ T of_row(int h, T own) {
  return __shfl_sync(kAllLanes, own, h, 2);
}

using Factors = std::array<float, 2>;

/// How scores come from dot products.
enum class Form : int {
  plain,   ///< They are the same.
  capped,  ///< Through tanh, after a positive factor.
  other,
};

struct Rows {
  int own;      ///< It may be past the item's rows.
  bool in_use;  ///< The warp has some row.
  Range visible;
  Form form;
  float inner;
  Factors factor;

  /// `offset` is the warpgroup's first row in the item.
  __device__ __forceinline__ void describe(const Params& params, const Item& item, int offset) {
    const uint32_t thread = fresh_thread();
    const Range all = item.rows;
    own = all.begin + offset + thread / 32 % 4 * kWarpRows + thread % 32 / 4 + thread % 2 * 8;
    in_use = __any_sync(kAllLanes, own < all.end);
    const int query = params.problem.by_group.divide(lesser(own, all.end - 1));
    if (params.plain_rows) {
      describe_query(as_plain_rows(params.problem), item, query);
    } else {
      report(params, describe_query(params.problem, item, query));
    }
    if (own >= all.end) visible = {};
  }

 private:
  __device__ __forceinline__ Fault describe_query(const AttentionProblem& p, const Item& item, int index) {
    const Query query = query_of(p, item.sequence, index);
    const ScoreRule rule = score_rule(p, item.sequence.index, item.kv_head, query.position);
    visible = query.visible;
    const bool capped = rule.kind == ScoreRule::Kind::capped && rule.inner > 0;
    form = static_cast<Form>(uniform(static_cast<int>(rule.kind == ScoreRule::Kind::plain ? Form::plain
                                                      : capped                            ? Form::capped
                                                                                          : Form::other)));
    inner = rule.inner;
#pragma unroll
    for (int h = 0; h < 2; ++h) factor[h] = p.temperature_len > 0 ? of_row(h, rule.factor) : rule.factor;
    return query.fault;
  }
};

/// A bit for each of a thread's scores in a masked block that its rows see.
template <int kBlock>
struct Seen {
  uint32_t bits[2];

  __device__ __forceinline__ void find(const AttentionProblem& p, const Item& item, const Rows& rows,
                                       const Step& step) {
    const int lane = fresh_thread() % 4;
    const int query = p.by_group.divide(rows.own);
    const bool shut_out = step.owner != Step::kEveryQuery && step.owner != query;
    const int begin = in_block(rows.visible.begin - step.begin);
    const int end = shut_out ? 0 : in_block(lesser(rows.visible.end, step.end) - step.begin);
#pragma unroll
    for (int h = 0; h < 2; ++h) bits[h] = before(of_row(h, end), lane) & ~before(of_row(h, begin), lane);
    if (__builtin_expect(!p.mask_indptr, 1)) return;
#pragma unroll
    for (int h = 0; h < 2; ++h)
      bits[h] = allowed(mask_row(p, item.sequence, of_row(h, query)) + step.begin + 2 * lane, bits[h]);
  }

  __device__ __forceinline__ void hide_others(float (&scores)[kBlock / 2]) const {
#pragma unroll
    for (int h = 0; h < 2; ++h) {
#pragma unroll
      for (int i = 0; i < kBlock / 4; ++i) {
        if ((bits[h] >> i & 1) == 0) scores[accumulator_of(h, i)] = -INFINITY;
      }
    }
  }

 private:
  __device__ __forceinline__ static int in_block(int column) { return lesser(greater(column, 0), kBlock); }

  /// The lane's elements that come before column `end`.
  __device__ __forceinline__ static uint32_t before(int end, int lane) {
    return __funnelshift_lc(~0U, 0, ((end + 7 - 2 * lane) >> 3) + ((end + 6 - 2 * lane) >> 3));
  }

  /// Those of `elements` that a custom mask allows.
  __device__ __forceinline__ static uint32_t allowed(const uint8_t* block_mask, uint32_t elements) {
    uint32_t kept = 0;
#pragma unroll 4
    for (int i = 0; i < kBlock / 4; ++i) {
      if ((elements >> i & 1) != 0) kept |= (block_mask[i / 2 * 8 + i % 2] != 0 ? 1U : 0U) << i;
    }
    return kept;
  }
};

}  // namespace lockstep::gpu::attention
