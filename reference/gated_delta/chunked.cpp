// The chunked form. docs/gated-delta.md numbers its steps.
#include <algorithm>
#include <array>

#include "reference/gated_delta/arithmetic.h"
#include "reference/gated_delta/heads.h"
#include "reference/gated_delta/matrix.h"
#include "reference/gated_delta/reference.h"
#include "reference/hopper/model.h"

namespace lockstep::gated_delta::reference {
namespace {

using PerToken = std::array<float, kChunk>;

/// Step 1. Each half of the chunk is summed by doubling distances, as a warp does it.
PerToken running_sums(const Problem& p, const Span& chunk, int head) {
  constexpr int kHalf = kChunk / 2;
  PerToken sums{};
  for (int t = 0; t < chunk.length; ++t) {
    const auto at = [&](const TokenArray& array) { return entry(array, chunk, t, head); };
    sums[t] = log2_decay(p, at(p.g), at(p.a_log), at(p.dt_bias));
  }
  for (int distance = 1; distance < kHalf; distance *= 2) {
    for (int t = kChunk - 1; t >= 0; --t) {
      if (t % kHalf >= distance) sums[t] += sums[t - distance];
    }
  }
  for (int t = kHalf; t < kChunk; ++t) sums[t] += sums[kHalf - 1];
  return sums;
}

/// Forward substitution in fp32: the inverse of I - n, for a strictly lower triangular n.
void substitute(const MatrixView& n, const MatrixView& inverse) {
  for (int i = 0; i < n.rows; ++i) {
    inverse[i][i] = 1;
    for (int j = 0; j < i; ++j) {
      for (int c = 0; c < n.rows; ++c) inverse[i][c] = std::fma(n[i][j], inverse[j][c], inverse[i][c]);
    }
  }
}

/// Step 3: the inverse of I - n, one row of blocks at a time.
Matrix invert(const MatrixView& n) {
  Matrix inverse(n.rows, n.rows);
  for (int first = 0; first < n.rows; first += kBlock) {
    const int size = std::min(kBlock, n.rows - first);
    const MatrixView diagonal = inverse.block(first, first, size, size);
    substitute(n.block(first, first, size, size), diagonal);
    if (first == 0) continue;
    const Matrix sum = product(DType::f16, n.block(first, 0, size, first), inverse.block(0, 0, first, first));
    const Matrix rest = product(DType::f16, diagonal, sum);
    for (int i = 0; i < size; ++i) std::copy_n(rest[i], first, inverse[first + i]);
  }
  return inverse;
}

/// All that a chunk needs which does not depend on the state.
struct Prepared {
  hopper::LeftOperand q, k, k_transposed, inverse, scores;
  ChunkFactors factors;
};

/// Steps 1 to 3, and the scores of step 6.
Prepared prepare(const Problem& p, const Span& chunk, int head) {
  const DType type = p.v.dtype;
  const int tokens = chunk.length;
  const Matrix q = load_rows(p.q, chunk, head / p.group);
  const Matrix k = load_rows(p.k, chunk, head / p.group);
  const Matrix k_transposed = transposed(k);
  Prepared prepared{left_operand(type, q), left_operand(type, k), left_operand(type, k_transposed)};

  Matrix overlaps(tokens, tokens);
  Matrix scores(tokens, tokens);
  const hopper::RightOperand keys = right_operand(type, k_transposed);
  accumulate(prepared.k, keys, overlaps);
  accumulate(prepared.q, keys, scores);

  const PerToken sums = running_sums(p, chunk, head);
  PerToken weights{};
  for (int i = 0; i < tokens; ++i) {
    const std::span<const float> query(q[i], q.columns);
    const float q_norm =
        p.scale * norm_factor(p, p.normalise ? hopper::matrix_chain(type, query, query, 0) : 0);
    const float k_norm = norm_factor(p, overlaps[i][i]);
    const float beta = strength(p, entry(p.beta, chunk, i, head));
    prepared.factors.set(i, sums[i], sums.back(), q_norm, k_norm, beta);
    weights[i] = k_norm * beta;
    for (int j = 0; j < tokens; ++j) {
      const float weight = j <= i ? exact::ex2(sums[i] - sums[j]) * weights[j] : 0;
      overlaps[i][j] = j < i ? overlaps[i][j] * -k_norm * weight : 0;
      scores[i][j] = j <= i ? scores[i][j] * q_norm * weight : 0;
    }
  }
  prepared.factors.decay = exact::ex2(sums.back());
  prepared.inverse = left_operand(type, invert(overlaps));
  prepared.scores = left_operand(type, scores);
  return prepared;
}

/// Sets each element to change(row, column, element).
template <class Change>
void update(const MatrixView& matrix, const Change& change) {
  for (int r = 0; r < matrix.rows; ++r) {
    for (int c = 0; c < matrix.columns; ++c) matrix[r][c] = change(r, c, matrix[r][c]);
  }
}

/// Steps 4 to 6.
void advance(const Problem& p, const Span& chunk, int head, Matrix& state) {
  const DType type = p.v.dtype;
  const Prepared prepared = prepare(p, chunk, head);
  const ChunkFactors& factors = prepared.factors;
  const hopper::RightOperand rounded_state = right_operand(type, state);

  const Matrix v = load_rows(p.v, chunk, head);
  Matrix residuals(chunk.length, p.v.width);
  accumulate(prepared.k, rounded_state, residuals);
  update(residuals, [&](int t, int c, float x) { return std::fma(x, factors.recall[t], v[t][c]); });
  Matrix errors(chunk.length, p.v.width);
  accumulate(prepared.inverse, right_operand(type, residuals), errors);

  Matrix output(chunk.length, p.v.width);
  accumulate(prepared.q, rounded_state, output);
  update(output, [&](int t, int /*c*/, float x) { return x * factors.read[t]; });
  accumulate(prepared.scores, right_operand(type, errors), output);
  store_rows(p.o, chunk, head, output);

  // The write goes in as a rounded part and then its remainder, so that the state sees beta unrounded.
  update(state, [&](int /*r*/, int /*c*/, float x) { return x * factors.decay; });
  update(errors, [&](int t, int /*c*/, float x) { return x * factors.write[t]; });
  accumulate(prepared.k_transposed, right_operand(type, errors), state);
  with_type(type, [&](auto fixed) {
    update(errors, [&](int /*t*/, int /*c*/, float x) { return x - round_to(fixed(), x); });
  });
  accumulate(prepared.k_transposed, right_operand(type, errors), state);
}

void store_chunk_state(const Problem& p, int row, int head, const MatrixView& state) {
  uint16_t* to = p.chunk_states.matrix<uint16_t>(row, head);
  for (int r = 0; r < state.rows; ++r) {
    for (int c = 0; c < state.columns; ++c) to[p.chunk_states.index(r, c)] = narrow(p.v.dtype, state[r][c]);
  }
}

void run_head(const Problem& p, int sequence, int head) {
  const Span span = p.batch.sequence(sequence);
  const int first_chunk = p.chunk_states.data != nullptr ? p.batch.chunks_before(sequence) : 0;
  Matrix state(p.k.width, p.v.width);
  load_state(p, sequence, head, state.data, state.stride);
  for (int chunk = 0; chunk * kChunk < span.length; ++chunk) {
    if (p.chunk_states.data != nullptr) store_chunk_state(p, first_chunk + chunk, head, state);
    advance(p, Batch::chunk_of(span, chunk), head, state);
  }
  store_state(p, sequence, head, state.data, state.stride);
}

}  // namespace

void chunked(const Problem& p) {
  for_each_head(p.batch.sequences, p.heads, [&](int sequence, int head) { run_head(p, sequence, head); });
}

void recompute_w_u(const WuProblem& p) {
  for_each_head(p.batch.slots(), p.heads, [&](int slot, int head) {
    const Span chunk = p.batch.chunk_in(slot);
    if (chunk.length == 0) return;
    const Matrix k = load_rows(p.k, chunk, head / p.group);
    const Matrix v = load_rows(p.v, chunk, head);
    for (int t = 0; t < chunk.length; ++t) {
      const float beta = entry(p.beta, chunk, t, head);
      const float decayed = beta * exponential(entry(p.g_cumsum, chunk, t, head));
      for (int c = 0; c < k.columns; ++c) k[t][c] *= decayed;
      for (int c = 0; c < v.columns; ++c) v[t][c] *= beta;
    }
    const Matrix rows = load_rows(p.inverse, chunk, head);
    const MatrixView inverse = rows.block(0, 0, chunk.length, chunk.length);
    store_rows(p.w, chunk, head, product(p.v.dtype, inverse, k));
    store_rows(p.u, chunk, head, product(p.v.dtype, inverse, v));
  });
}

}  // namespace lockstep::gated_delta::reference
