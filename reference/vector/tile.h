// The rows that share one KV head's keys, computed a segment at a time.
#pragma once

#include <vector>

#include "reference/hopper/matrix_product.h"
#include "reference/vector/softmax.h"

namespace lockstep::reference {

/// Row r is query r / group and the KV head's query head r % group.
struct Tile {
  Sequence sequence;
  int kv_head = 0;
  Range rows;

  [[nodiscard]] Range queries(const AttentionProblem& p) const {
    return {rows.begin / p.group, ceil_div(rows.end, p.group)};
  }
  [[nodiscard]] Range keys(const AttentionProblem& p) const { return span_of(p, sequence, queries(p)); }
};

/// A state for each of a tile's rows.
struct TileState {
  int stride = 0;
  std::vector<Normaliser> normalisers;
  hopper::AlignedVector<float> outputs;

  void clear(const AttentionProblem& p, const Tile& tile);
  [[nodiscard]] std::span<float> output(int row) {
    return {outputs.data() + int64_t{row} * stride, static_cast<size_t>(stride)};
  }
  void fold(const TileState& segment);
  /// Finishes the rows and writes them to the problem's output.
  void store(const AttentionProblem& p, const Tile& tile);
};

/// One thread's buffers.
class TileWorker {
 public:
  explicit TileWorker(const AttentionProblem& p) : p_(p), grid_(grid_of(p)) {}

  void begin(const Tile& tile);
  /// The state of the segment with this number, valid until the next call.
  const TileState& segment(int number);

 private:
  /// Takes `keys`, which lie in `block`, for some rows. Tail keys are those of the first row's query.
  void take(Range block, Range keys, Range rows);
  void locate(Range walked, Range keys, Range rows);

  const AttentionProblem& p_;
  Grid grid_;
  Tile tile_;
  std::vector<Query> queries_;
  std::vector<ScoreRule> rules_;
  std::vector<OpenSegment> open_;
  TileState state_;
  std::vector<const char*> keys_, values_;
  hopper::LeftOperand q_, qv_, weights_;
  hopper::RightOperand right_;
  hopper::AlignedVector<float> dots_;
};

}  // namespace lockstep::reference
