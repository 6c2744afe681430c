#include "reference/vector/tile.h"

#include <algorithm>

#include "reference/attention.h"
#include "reference/hopper/model.h"

namespace lockstep::reference {
namespace {

using hopper::kPanel;

/// The vectors from `first` on, as many as a panel takes.
std::span<const char* const> panel(std::span<const char* const> vectors, size_t first) {
  vectors = vectors.subspan(std::min(first, vectors.size()));
  return vectors.first(std::min<size_t>(vectors.size(), kPanel));
}

hopper::Upcoming upcoming(std::span<const char* const> vectors, int first, const Vectors& of) {
  return {panel(vectors, first), of.width * size_of(of.dtype)};
}

int head_of(const AttentionProblem& p, const Tile& tile, int row) {
  return tile.kv_head * p.group + (tile.rows.begin + row) % p.group;
}

int query_index(const AttentionProblem& p, const Tile& tile, int row) {
  return (tile.rows.begin + row) / p.group;
}

void read_queries(const AttentionProblem& p, const Tile& tile, const Vectors& from, hopper::LeftOperand& to) {
  to.resize(p.compute_type, tile.rows.size(), from.width);
  std::vector<float> values(from.width);
  for (int row = 0; row < tile.rows.size(); ++row) {
    const Sequence& s = tile.sequence;
    const char* vector = from.at(s.index, s.row(p, query_index(p, tile, row)), head_of(p, tile, row));
    for (int d = 0; d < from.width; ++d) values[d] = load_float(from.dtype, vector, d);
    to.set_row(row, values);
  }
}

}  // namespace

void TileState::clear(const AttentionProblem& p, const Tile& tile) {
  stride = round_up(p.v.width, kPanel);
  normalisers.assign(tile.rows.size(), {});
  outputs.assign(normalisers.size() * stride, 0);
}

void TileState::fold(const TileState& segment) {
  for (int row = 0; row < std::ssize(normalisers); ++row) {
    fold_columns(fold_into(normalisers[row], segment.normalisers[row]), output(row),
                 &segment.outputs[int64_t{row} * stride]);
  }
}

void TileState::store(const AttentionProblem& p, const Tile& tile) {
  for (int row = 0; row < tile.rows.size(); ++row) {
    const int head = head_of(p, tile, row);
    const Finish finish = finish_row(p, tile.sequence.index, head, normalisers[row]);
    finish_columns(finish, output(row));
    store_row(p, tile.sequence, query_index(p, tile, row), head, output(row), finish.lse);
  }
}

void TileWorker::begin(const Tile& tile) {
  tile_ = tile;
  queries_.clear();
  rules_.clear();
  for (int row = 0; row < tile.rows.size(); ++row) {
    queries_.push_back(query_of(p_, tile.sequence, query_index(p_, tile, row)));
    rules_.push_back(score_rule(p_, tile.sequence.index, tile.kv_head, queries_.back().position));
  }
  read_queries(p_, tile, p_.q, q_);
  if (p_.latent) read_queries(p_, tile, p_.qv, qv_);
  dots_.resize(queries_.size() * grid_.block);
}

const TileState& TileWorker::segment(int number) {
  const int rows = tile_.rows.size();
  state_.clear(p_, tile_);
  open_.assign(rows, {});
  const Range keys = grid_.segment_at(grid_.segment_begin(number)).meet(tile_.keys(p_));
  for (int key = keys.begin; key < keys.end; key = grid_.block_at(key).end) {
    const Range block = grid_.block_at(key);
    if (block.meet(keys).end <= tile_.sequence.listed.end) {
      take(block, block.meet(keys), {0, rows});
      continue;
    }
    for (int row = 0; row < rows;) {  // The block reaches the tails, so each query has its own.
      const int end = std::min(rows, (query_index(p_, tile_, row) + 1) * p_.group - tile_.rows.begin);
      take(block, block.meet(queries_[row].visible), {row, end});
      row = end;
    }
  }
  for (int row = 0; row < rows; ++row) {
    state_.normalisers[row] = {open_[row].maximum, sum_of_lanes(open_[row].sums.data())};
  }
  return state_;
}

void TileWorker::locate(Range walked, Range keys, Range rows) {
  keys_.assign(walked.size(), nullptr);
  values_.assign(walked.size(), nullptr);
  const int query = query_index(p_, tile_, rows.begin);
  for (int key = keys.begin; key < keys.end; ++key) {
    const auto sees = [key](const Query& q) { return q.sees(key); };
    if (p_.mask_indptr && std::none_of(queries_.begin(), queries_.end(), sees)) continue;
    const Place place = place_of(p_, tile_.sequence, query, key);
    keys_[key - walked.begin] = p_.k.at(place.page, place.offset, tile_.kv_head);
    values_[key - walked.begin] = p_.v.at(place.page, place.offset, tile_.kv_head);
  }
}

void TileWorker::take(Range block, Range keys, Range rows) {
  if (keys.empty()) return;
  // A step of zero weights changes nothing, so only the steps that hold `keys` are walked.
  constexpr int kStep = hopper::kStepTerms;
  const Range walked{block.begin + (keys.begin - block.begin) / kStep * kStep,
                     block.begin + round_up(keys.end - block.begin, kStep)};
  locate(walked, keys, rows);
  upcoming(keys_, 0, p_.k).prefetch(0, kPanel);

  const int64_t stride = grid_.block;
  std::fill(dots_.begin() + rows.begin * stride, dots_.begin() + rows.end * stride, 0.0F);
  // A panel of keys at a time, so that it stays in the first-level cache between unpacking and use.
  for (int first = 0; first < walked.size(); first += kPanel) {
    if (p_.latent) {
      right_.set_columns(p_.compute_type, p_.v.dtype, panel(values_, first), p_.v.width);
      hopper::multiply(qv_, rows, right_, &dots_[first], grid_.block);
    }
    right_.set_columns(p_.compute_type, p_.k.dtype, panel(keys_, first), p_.k.width);
    const int next = first + kPanel;
    hopper::multiply(q_, rows, right_, &dots_[first], grid_.block, 0,
                     next < walked.size() ? upcoming(keys_, next, p_.k) : upcoming(values_, 0, p_.v));
  }

  weights_.resize(p_.compute_type, tile_.rows.size(), walked.size());
  for (int row = rows.begin; row < rows.end; ++row) {
    Query query = queries_[row];
    query.visible = query.visible.meet(block);
    const std::span<float> dots(dots_.data() + row * stride, walked.size());
    softmax_step(query, rules_[row], p_.compute_type, walked.begin, dots, open_[row], state_.output(row));
    weights_.set_row(row, dots);
  }
  for (int first = 0; first < walked.size(); first += kPanel) {
    right_.set_rows(p_.compute_type, p_.v.dtype, panel(values_, first), p_.v.width);
    hopper::multiply(weights_, rows, right_, state_.outputs.data(), state_.stride, first,
                     upcoming(values_, first + kPanel, p_.v));
  }
}

}  // namespace lockstep::reference
