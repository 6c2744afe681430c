// Every rounding of attention outside the matrix steps. The reference and the kernels share this header.
// docs/arithmetic.md states the same rules in words.
#pragma once

#include <cmath>

#include "metadata/attention/grid.h"
#include "reference/formats.h"
#include "reference/functions.h"

namespace lockstep {

/// Rises whenever any result's bits change.
inline constexpr int kArithmeticVersion = 1;

/// Head sizes are padded with zeros to those of a class, which fixes the block and segment sizes.
enum class HeadClass : uint8_t { h64, h128, h192, h256, latent };

struct HeadShape {
  int key_width, value_width;
  int block, segment, per_size = 64;  ///< See Grid.
};

LOCKSTEP_HD constexpr HeadShape shape_of(HeadClass head_class) {
  switch (head_class) {
    case HeadClass::h64:
      return {64, 64, 128, 1024};
    case HeadClass::h128:
      return {128, 128, 128, 1024};
    case HeadClass::h192:
      return {192, 128, 128, 1024};
    case HeadClass::h256:
      return {256, 256, 64, 1024};
    default:
      return {kMaxLatentSize + kMaxRotarySize, kMaxLatentSize, 64, 512, 32};
  }
}

LOCKSTEP_HD HeadClass head_class_of(const AttentionProblem& p) {
  if (p.latent) return HeadClass::latent;
  if (p.k.width <= 64 && p.v.width <= 64) return HeadClass::h64;
  if (p.k.width > 192 || p.v.width > 128) return HeadClass::h256;
  return p.k.width <= 128 ? HeadClass::h128 : HeadClass::h192;
}

LOCKSTEP_HD Grid grid_of(const AttentionProblem& p) {
  const HeadShape shape = shape_of(head_class_of(p));
  return {shape.block, shape.segment, shape.per_size, p.chunk};
}

/// A row's base-2 logit is `factor * score(q . k)`, and `factor` is positive.
struct ScoreRule {
  enum class Kind : uint8_t { plain, scaled, capped };
  Kind kind = Kind::plain;
  float inner = 1;
  float factor = 1;

  [[nodiscard]] LOCKSTEP_HD float score(float dot) const {
    if (kind == Kind::plain) return dot;
    return kind == Kind::scaled ? dot * inner : exact::scaled_tanh(dot * inner);
  }
};

/// `kind` and `inner` do not depend on the position.
LOCKSTEP_HD ScoreRule score_rule(const AttentionProblem& p, int sequence, int kv_head, int position) {
  float to_logit = kLog2E;
  if (p.temperature_len > 0 && position > p.temperature_len) {
    to_logit *= exact::log(static_cast<float>(position)) / exact::log(static_cast<float>(p.temperature_len));
  }
  const float scale = p.scale * p.q_descale.at(sequence, kv_head) * p.k_descale.at(sequence, kv_head);
  if (p.softcap > 0)
    return {ScoreRule::Kind::capped, scale / p.softcap * exact::kTanhScale, p.softcap * to_logit};
  if (scale > 0) return {ScoreRule::Kind::plain, 1, scale * to_logit};
  return {ScoreRule::Kind::scaled, scale, to_logit};
}

/// What logits are measured from: the maximum, or 0 while the row has seen nothing.
LOCKSTEP_HD float origin_of(float maximum) { return maximum == -INFINITY ? 0.0F : maximum; }

/// Within a segment the maximum is raised only when a block's largest logit, `top`, passes it by more than 4.
/// Most blocks then need no rescaling, and no weight exceeds about 16.
LOCKSTEP_HD bool raises(float top, float maximum) { return top - maximum > 4.0F; }
LOCKSTEP_HD float next_maximum(float top, float maximum) { return raises(top, maximum) ? top : maximum; }

/// The factor that moves sums taken under `old_maximum` to `maximum`.
LOCKSTEP_HD float rescale(float old_maximum, float maximum) {
  return exact::ex2(old_maximum - origin_of(maximum));
}

/// A fused `score * factor - origin` keeps the rounding error of the origin, which grows with it. From this
/// size on the product is rounded first, so that the largest weight is exactly 1.
LOCKSTEP_HD bool is_large(float origin) { return fabsf(origin) >= 1024.0F; }

LOCKSTEP_HD float weight_of(float score, float factor, float origin) {
  return exact::ex2(is_large(origin) ? score * factor - origin : fmaf(score, factor, -origin));
}

/// A row's weights are summed in four lanes, by each key's index in its block.
inline constexpr int kSumLanes = 4;
LOCKSTEP_HD constexpr int lane_of(int index) { return index / 2 % kSumLanes; }
LOCKSTEP_HD float sum_of_lanes(const float* lanes) { return (lanes[0] + lanes[1]) + (lanes[2] + lanes[3]); }

/// A row's largest base-2 logit, or one at most 4 below it, and the sum of its weights relative to that.
struct Normaliser {
  float maximum = -INFINITY;
  float sum = 0;
};

/// How a fold weighs its two sides.
struct Fold {
  float earlier = 0, later = 1;

  [[nodiscard]] LOCKSTEP_HD float operator()(float folded, float segment) const {
    return fmaf(folded, earlier, segment * later);
  }
};

/// Folds the next segment into `total`. The caller applies the result to each output column.
LOCKSTEP_HD Fold fold_into(Normaliser& total, Normaliser segment) {
  const float maximum = fmaxf(total.maximum, segment.maximum);
  const Fold fold{rescale(total.maximum, maximum), rescale(segment.maximum, maximum)};
  total = {maximum, fold(total.sum, segment.sum)};
  return fold;
}

/// The end of a row: its LSE, and the step from a folded column to the value that is rounded for output.
struct Finish {
  float factor = 0;
  float lse = -INFINITY;

  /// Adding +0 clears the sign of a zero, the only trace that folding an empty segment can leave.
  [[nodiscard]] LOCKSTEP_HD float operator()(float folded) const { return fmaf(folded, factor, 0.0F); }
};

LOCKSTEP_HD Finish finish_row(const AttentionProblem& p, int sequence, int head, Normaliser total) {
  const float sink =
      p.sinks.data != nullptr ? load_float(p.sinks.dtype, p.sinks.at(0, 0, head), 0) : -INFINITY;
  if (total.sum == 0) return {0, sink};
  float kept = p.v_descale.at(sequence, head / p.group);
  if (p.sinks.data != nullptr) kept *= fold_into(total, {sink * kLog2E, 1}).earlier;
  return {kept / total.sum, fmaf(total.maximum, kLn2, exact::log(total.sum))};
}

}  // namespace lockstep
