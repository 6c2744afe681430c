// The definition of Lockstep's attention.
#include <algorithm>
#include <array>

#include "metadata/float_environment.h"
#include "reference/attention.h"
#include "reference/hopper/model.h"

namespace lockstep::reference {
namespace {

std::vector<float> read(const Vectors& from, int64_t outer, int64_t row, int head) {
  std::vector<float> values(from.width);
  for (int d = 0; d < from.width; ++d) values[d] = load_float(from.dtype, from.at(outer, row, head), d);
  return values;
}

/// Online softmax over the blocks of one segment, for one row.
class Segment {
 public:
  Segment(const AttentionProblem& p, const Sequence& s, int i, int head, const Query& query)
      : p_(p),
        s_(s),
        i_(i),
        kv_head_(head / p.group),
        query_(query),
        rule_(score_rule(p, s.index, kv_head_, query.position)),
        q_(read(p.q, s.index, s.row(p, i), head)),
        qv_(read(p.qv, s.index, s.row(p, i), head)),
        output_(p.v.width) {}

  void take(Range block, RowObserver* observer) {
    const int size = block.size();
    std::vector<float> dots(size);
    std::vector<float> scores(size, -INFINITY);
    std::vector<std::vector<float>> value_columns(p_.v.width, std::vector<float>(size));
    for (int j = 0; j < size; ++j) {
      if (!query_.sees(block.begin + j)) continue;
      const Place place = place_of(p_, s_, i_, block.begin + j);
      const std::vector<float> value = read(p_.v, place.page, place.offset, kv_head_);
      for (int d = 0; d < p_.v.width; ++d) value_columns[d][j] = value[d];
      const float latent_part = chain(qv_, value, 0);  // 0 without MLA, where qv is empty.
      dots[j] = chain(q_, read(p_.k, place.page, place.offset, kv_head_), latent_part);
      scores[j] = rule_.score(dots[j]);
    }

    float top = -INFINITY;
    for (const float score : scores) top = fmaxf(top, score);
    const float maximum = next_maximum(top * rule_.factor, maximum_);
    const float shrink = rescale(maximum_, maximum);
    maximum_ = maximum;

    std::vector<float> weights(size);
    for (float& sum : sums_) sum *= shrink;
    for (int j = 0; j < size; ++j) {
      const float weight = weight_of(scores[j], rule_.factor, origin_of(maximum));
      sums_[lane_of(j)] += weight;
      weights[j] = round_to(p_.compute_type, weight);
    }
    for (int d = 0; d < p_.v.width; ++d) output_[d] = chain(weights, value_columns[d], output_[d] * shrink);
    if (observer != nullptr) observer->block(block, dots, weights, state(), output_);
  }

  [[nodiscard]] Normaliser state() const { return {maximum_, sum_of_lanes(sums_.data())}; }
  [[nodiscard]] const std::vector<float>& output() const { return output_; }

 private:
  [[nodiscard]] float chain(std::span<const float> a, std::span<const float> b, float c) const {
    return hopper::matrix_chain(p_.compute_type, a, b, c);
  }

  const AttentionProblem& p_;
  const Sequence& s_;
  int i_, kv_head_;
  Query query_;
  ScoreRule rule_;
  std::vector<float> q_, qv_;
  float maximum_ = -INFINITY;
  std::array<float, kSumLanes> sums_{};
  std::vector<float> output_;
};

}  // namespace

RowResult attend_row(const AttentionProblem& p, const Sequence& s, int i, int head, RowObserver* observer) {
  const DefaultFloatEnvironment environment;
  const Grid grid = grid_of(p);
  const Query query = query_of(p, s, i);
  Normaliser total;
  std::vector<float> output(p.v.width);
  for (int key = query.visible.begin; key < query.visible.end;) {
    const Range keys = grid.segment_at(key);
    Segment segment(p, s, i, head, query);
    for (; key < std::min(keys.end, query.visible.end); key = grid.block_at(key).end) {
      segment.take(grid.block_at(key), observer);
    }
    const Fold fold = fold_into(total, segment.state());
    for (int d = 0; d < p.v.width; ++d) output[d] = fold(output[d], segment.output()[d]);
    if (observer != nullptr) observer->segment(keys, total, output);
  }
  const Finish finish = finish_row(p, s.index, head, total);
  for (float& column : output) column = finish(column);
  return {output, finish.lse};
}

void store_row(const AttentionProblem& p, const Sequence& s, int i, int head, std::span<const float> output,
               float lse) {
  char* out = p.out.at(s.index, s.row(p, i), head);
  for (int d = 0; d < p.v.width; ++d) store_float(p.compute_type, out, d, output[d]);
  if (std::isnan(lse)) lse = float_of(kNanBits);
  if (p.lse.data != nullptr) store_float(DType::f32, p.lse.at(s.index, s.row(p, i), head), 0, lse);
}

void attend_scalar(const AttentionProblem& p) {
  for (int b = 0; b < p.batch; ++b) {
    const Sequence s = sequence_of(p, b);
    for (int i = 0; i < s.queries; ++i) {
      for (int head = 0; head < p.heads; ++head) {
        const RowResult row = attend_row(p, s, i, head);
        store_row(p, s, i, head, row.output, row.lse);
      }
    }
  }
}

}  // namespace lockstep::reference
