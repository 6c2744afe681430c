// The decode kernel's third warpgroup: from weights and values to the output.
#pragma once

#include "gpu/attention/decode/closer.cuh"

namespace lockstep::gpu::attention::decode {

template <class M>
class Accumulator {
 public:
  __device__ __forceinline__ explicit Accumulator(const Params& params)
      : params_(params), p_(params.problem) {}

  __device__ __forceinline__ void run() {
    M::get().for_each_item(guess_, [&](const Item& item) { accumulate(item); });
  }

 private:
  static constexpr int kGroups = M::kRows / 8;
  using Outputs = Product<M, true>;

  __device__ __forceinline__ void accumulate(const Item& item) {
    M& m = M::get();
    guess_.wait_for_inputs();
    if (!guess_.holds()) return m.discard_block(ring_, M::kScoredPieces, M::kPieces);
    const int rows = uniform(item.rows.size());
    const bool has_sums = uniform(group_thread() / kSumLanes) < rows;
    Blocks blocks(params_.policy.grid, item);
    typename Outputs::Sums outputs;
    ptx::clear(outputs);
    bool has_folded = false;
    Normaliser total;
    float sum = 0;
    int segment_end = 0;
    do {
      const bool opens = blocks.block().begin >= segment_end;
      if (opens) segment_end = params_.policy.grid.segment_at(blocks.block().begin).end;
      const bool closes = blocks.is_last() || blocks.block().end == segment_end;
      ptx::named_sync<2 * kGroupThreads>(kWeightsFull + buffer_.index);
      if (has_sums) {
        sum = add_weights(opens ? 0.0F : sum);
        if (closes) end_segment(item, total, sum, blocks.is_last());
      }
      scale(outputs);
#pragma unroll
      for (int piece = 0; piece < M::kPieces; ++piece, ring_.advance(M::kRingSize)) {
        if (piece < M::kFirstValuePiece) continue;
        m.pieces[ring_.index].full.wait(ring_.parity);
        Outputs::run(outputs, piece - M::kFirstValuePiece, m.ring[ring_.index], m.weights[buffer_.index],
                     !opens);
        arrive_as_warp(m.pieces[ring_.index].empty);
      }
      arrive_as_warp(m.weights_free[buffer_.index]);
      buffer_.advance(2);
      if (closes) {
        ptx::named_sync<kGroupThreads>(kAccumulators);
        Closer<M>(params_, item).close(outputs, has_folded, blocks.is_last());
        has_folded = true;
      }
    } while (blocks.advance());
  }

  /// Four threads have a row's sum, one lane each.
  __device__ __forceinline__ float add_weights(float sum) const {
    const int row = group_thread() / kSumLanes;
    const auto* pairs =
        reinterpret_cast<const float2*>(M::get().scores[buffer_.index][row]) + group_thread() % kSumLanes;
    sum *= M::get().updates[buffer_.index][row].shrink;
#pragma unroll
    for (int i = 0; i < M::kBlock / 2; i += kSumLanes) sum = (sum + pairs[i].x) + pairs[i].y;
    return sum;
  }

  /// Everything about a row that does not need the last values, which may still be on their way.
  __device__ __forceinline__ void end_segment(const Item& item, Normaliser& total, float sum,
                                              bool ends_item) const {
    M& m = M::get();
    const int row = item.rows.begin + group_thread() / kSumLanes;
    RowEnding& ending = m.endings[group_thread() / kSumLanes];
    const Fold fold =
        fold_into(total, {M::get().updates[buffer_.index][group_thread() / kSumLanes].maximum, row_sum(sum)});
    if (group_thread() % kSumLanes != 0 || row >= item.rows.end) return;
    ending.fold = fold;
    if (!ends_item) return;
    if (item.parts > 1) {
      ending.to = reinterpret_cast<char*>(params_.pool.outputs + int64_t{item.slot + row} * M::kValueWidth);
      record_part(params_, item, row, total);
      return;
    }
    const RowName name = name_of_row(p_, item.kv_head, row);
    const int token = item.sequence.row(p_, name.query);
    const Finish finish = finish_row(p_, item.sequence.index, name.head, total);
    ending.factor = finish.factor;
    ending.to = p_.out.at(item.sequence.index, token, name.head);
    if (p_.lse.data != nullptr)
      *reinterpret_cast<float*>(p_.lse.at(item.sequence.index, token, name.head)) = finish.lse;
  }

  __device__ __forceinline__ void scale(typename Outputs::Sums& outputs) const {
    const RowUpdate* updates = M::get().updates[buffer_.index] + group_thread() % 4 * 2;
#pragma unroll
    for (int i = 0; i < Outputs::kTiles * Outputs::kPerTile; ++i)
      outputs[i] *= updates[i / 4 % kGroups * 8 + i % 2].shrink;
  }

  const Params& params_;
  const AttentionProblem& p_;
  RingPosition buffer_;
  RingPosition ring_;
  Guess guess_{params_, M::get().lengths, Guess::Role::accumulator};
};

}  // namespace lockstep::gpu::attention::decode
