// Online softmax on a thread's share of a block of scores: two rows, and a quarter of each row's keys.
#pragma once

#include "gpu/attention/control.cuh"
#include "gpu/ptx/convert.cuh"

namespace lockstep::gpu::attention {

/// Where element i of a thread's row h is among the accumulators.
__device__ __forceinline__ constexpr int accumulator_of(int h, int i) { return i / 2 * 4 + 2 * h + i % 2; }

/// A thread's two rows in the current item.
struct Rows {
  int first;  ///< The second is kThinRows later. Either may be past the item's rows.
  bool thin;  ///< No thread of the warpgroup has a second row.
  Range visible[2] = {};
  bool transformed;  ///< Scores are not the dot products themselves.
  float inner, factor[2] = {1, 1};

  __device__ __forceinline__ Rows(const Params& params, const Item& item, int offset) {
    const AttentionProblem& p = params.problem;
    first = item.rows.begin + offset + fresh_thread() % kWarpgroup / 4;
    thin = __all_sync(kAllLanes, item.rows.size() - offset <= kThinRows);
    ScoreRule::Kind kind;
#pragma unroll 1
    for (int h = thin ? 0 : 1; h >= 0; --h) {
      const int row = first + h * kThinRows;
      const Query query = row < item.rows.end ? query_of(p, item.sequence, p.by_group.divide(row)) : Query{};
      const ScoreRule rule = score_rule(p, item.sequence.index, item.kv_head, query.position);
      report(params, query.fault);
      visible[1] = visible[0], factor[1] = factor[0];
      visible[0] = query.visible, factor[0] = rule.factor;
      kind = rule.kind, inner = rule.inner;
    }
    transformed = __any_sync(kAllLanes, kind != ScoreRule::Kind::plain);
  }
};

/// The main loop is compiled in three forms, so that the common ones are short and keep to their registers.
enum class Form : uint8_t {
  plain,  ///< No score transform and no custom mask.
  thin,   ///< Plain, and no thread has a second row.
  general,
};

template <int kBlock>
class Softmax {
 public:
  static constexpr int kPerRow = kBlock / 4;
  using Scores = float[2 * kPerRow];
  using Weights = uint32_t[kPerRow];

  /// The open segment. Each thread has its lane's part of the sum.
  Normaliser open[2];
  /// What the latest block asks of the output: to fold it as the segment `closed` if it closed one, or to
  /// scale it by `shrink` if it `raised` the maximum of any of the warp's rows.
  Normaliser closed[2];
  float shrink[2] = {0, 0};
  bool raised = false;

  __device__ __forceinline__ void open_segment() {
#pragma unroll
    for (int h = 0; h < 2; ++h) {
      closed[h] = open[h];
      open[h] = {};
    }
  }

  /// Turns dot products into unrounded weights.
  template <Form kForm>
  __device__ __forceinline__ void take(const AttentionProblem& p, const Item& item, const Rows& rows,
                                       const Step& step, Scores& s) {
    if (kForm == Form::general && rows.transformed) transform(p, rows, s);
    if (step.has(Step::masked)) mask<kForm>(p, item, rows, step, s);
    exponentiate<rows_in(kForm)>(rows, step, s);
    if constexpr (kForm == Form::thin) {
// Any values do for the unused row, but a constant or a plain copy makes ptxas serialise the products.
#pragma unroll
      for (int i = 0; i < kPerRow; ++i) s[accumulator_of(1, i)] = s[accumulator_of(0, i ^ 1)];
    }
  }

  template <DType kType>
  __device__ __forceinline__ static void round(const Scores& s, Weights& weights) {
#pragma unroll
    for (int i = 0; i < kPerRow; ++i) {
      weights[i] = ptx::narrow_pair<kType>(s[2 * i], s[2 * i + 1]);
    }
  }

 private:
  __device__ __forceinline__ static constexpr int rows_in(Form form) { return form == Form::thin ? 1 : 2; }

  /// ScoreRule::score, with a short way for a warp whose capped scores are all small.
  __device__ __forceinline__ static void transform(const AttentionProblem& p, const Rows& rows, Scores& s) {
    float size[4] = {};
#pragma unroll
    for (int i = 0; i < 2 * kPerRow; ++i) {
      s[i] *= rows.inner;
      size[i % 4] = fmaxf(size[i % 4], fabsf(s[i]));
    }
    if (p.softcap == 0) return;
    if (__all_sync(kAllLanes, fmaxf(fmaxf(size[0], size[1]), fmaxf(size[2], size[3])) < exact::kTanhSwitch)) {
#pragma unroll
      for (int i = 0; i < 2 * kPerRow; ++i) s[i] = exact::tanh_near(s[i]);
    } else {
#pragma unroll
      for (int i = 0; i < 2 * kPerRow; ++i) {
        const float near = exact::tanh_near(s[i]);
        const float far = exact::tanh_far(s[i]);
        s[i] = fabsf(s[i]) < exact::kTanhSwitch ? near : far;
      }
    }
  }

  /// A bit for each of the thread's elements that comes before column `end` of the block.
  __device__ __forceinline__ static uint32_t elements_before(int end, int lane) {
    const int clamped = lesser(greater(end, 0), kBlock);
    const int count = clamped / 8 * 2 + lesser(greater(clamped % 8 - 2 * lane, 0), 2);
    return __funnelshift_lc(~0U, 0, count);
  }

  template <Form kForm>
  __device__ __forceinline__ static void mask(const AttentionProblem& p, const Item& item, const Rows& rows,
                                              const Step& step, Scores& s) {
    const int lane = fresh_thread() % 4;
#pragma unroll
    for (int h = 0; h < rows_in(kForm); ++h) {
      const int query = p.by_group.divide(rows.first + h * kThinRows);
      uint32_t seen = elements_before(lesser(rows.visible[h].end, step.end) - step.begin, lane) &
                      ~elements_before(rows.visible[h].begin - step.begin, lane);
      if (step.owner != Step::kEveryQuery && step.owner != query) seen = 0;
      if (kForm == Form::general && p.mask_indptr)
        seen = allowed(mask_row(p, item.sequence, query) + step.begin + 2 * lane, seen);
#pragma unroll
      for (int i = 0; i < kPerRow; ++i) {
        if ((seen >> i & 1) == 0) s[accumulator_of(h, i)] = -INFINITY;
      }
    }
  }

  /// Those of `elements` that a custom mask allows.
  __device__ __forceinline__ static uint32_t allowed(const uint8_t* block_mask, uint32_t elements) {
    uint32_t kept = 0;
#pragma unroll 8
    for (int i = 0; i < kPerRow; ++i) {
      if ((elements >> i & 1) != 0) kept |= (block_mask[i / 2 * 8 + i % 2] != 0 ? 1U : 0U) << i;
    }
    return kept;
  }

  template <int kRows>
  __device__ __forceinline__ void exponentiate(const Rows& rows, const Step& step, Scores& s) {
    float top[kRows];
    float factor[kRows];
    float origin[kRows];
    bool unusual = step.has(Step::opens_segment);
#pragma unroll
    for (int h = 0; h < kRows; ++h) {
      factor[h] = rows.factor[h];
      origin[h] = origin_of(open[h].maximum);
      top[h] = largest<0, kPerRow>(s, h) * factor[h];
      unusual |= raises(top[h], open[h].maximum) | is_large(origin[h]);
    }
    raised = __any_sync(kAllLanes, unusual);
    if (raised) {
      if (step.has(Step::opens_segment)) open_segment();
      bool large = false;
#pragma unroll
      for (int h = 0; h < kRows; ++h) {
        const float maximum =
            next_maximum(across_row(top[h], [](float a, float b) { return fmaxf(a, b); }), open[h].maximum);
        shrink[h] = rescale(open[h].maximum, maximum);
        open[h] = {maximum, open[h].sum * shrink[h]};
        origin[h] = origin_of(maximum);
        large |= is_large(origin[h]);
      }
      if (__any_sync(kAllLanes, large)) {  // weight_of's rare case, moved out of the loop below.
#pragma unroll
        for (int h = 0; h < kRows; ++h) {
          const float early = is_large(origin[h]) ? factor[h] : 1.0F;
          factor[h] = is_large(origin[h]) ? 1.0F : factor[h];
#pragma unroll
          for (int i = 0; i < kPerRow; ++i) s[accumulator_of(h, i)] *= early;
        }
      }
    }
#pragma unroll
    for (int i = 0; i < kPerRow; ++i) {
#pragma unroll
      for (int h = 0; h < kRows; ++h) {
        float& score = s[accumulator_of(h, i)];
        score = exact::ex2(fmaf(score, factor[h], -origin[h]));
        open[h].sum += score;
      }
    }
  }

  /// Of elements [kFirst, kFirst + kCount) of row h, as a tree.
  template <int kFirst, int kCount>
  __device__ __forceinline__ static float largest(const Scores& s, int h) {
    if constexpr (kCount == 1) {
      return s[accumulator_of(h, kFirst)];
    } else {
      return fmaxf(largest<kFirst, kCount / 2>(s, h), largest<kFirst + kCount / 2, kCount / 2>(s, h));
    }
  }
};

}  // namespace lockstep::gpu::attention
