// The recurrent form. Columns of the state are independent, so the compiler may vectorise across them.
#include <algorithm>
#include <array>

#include "reference/gated_delta/arithmetic.h"
#include "reference/gated_delta/heads.h"
#include "reference/gated_delta/reference.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "reference/gated_delta/recurrent.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace lockstep::gated_delta::reference::HWY_NAMESPACE {
namespace {

using Vector = std::array<float, kMaxHeadSize>;

/// Head sizes are multiples of this.
constexpr int kColumns = 8;

/// Sums over the state's rows, for kColumns columns.
struct PartialSums {
  float part[kPartials][kColumns] = {};

  float* of_row(int row) { return part[row / kRun % kPartials]; }
  [[nodiscard]] float total(int c) const {
    return ((part[0][c] + part[1][c]) + (part[2][c] + part[3][c])) +
           ((part[4][c] + part[5][c]) + (part[6][c] + part[7][c]));
  }
};

struct Token {
  Vector q{}, k{}, row_decay{}, v{}, beta{}, column_decay{};
};

void load_key_vector(const Problem& p, const TokenArray& array, const Span& span, int t, int head,
                     float scale, Vector& x) {
  load_vector(array, span, t, head / p.group, x.data());
  std::array<float, kSquareSums> sums{};
  for (int r = 0; r < array.width; ++r) {
    float& sum = sums[r / kRun % kSquareSums];
    sum = std::fma(x[r], x[r], sum);
  }
  for (int count = kSquareSums / 2; count > 0; count /= 2) {
    for (int i = 0; i < count; ++i) sums[i] = sums[2 * i] + sums[2 * i + 1];
  }
  const float factor = scale * norm_factor(p, sums[0]);
  for (int r = 0; r < padded_key_size(array.width); ++r) x[r] = (r < array.width ? x[r] : 0) * factor;
}

void load_token(const Problem& p, const Span& span, int t, int head, Token& token) {
  const auto at = [&](const TokenArray& array, int column = 0) {
    return entry(array, span, t, head, column);
  };
  load_key_vector(p, p.q, span, t, head, p.scale, token.q);
  load_key_vector(p, p.k, span, t, head, 1, token.k);
  load_vector(p.v, span, t, head, token.v.data());
  const float decay = exact::ex2(log2_decay(p, at(p.g), at(p.a_log), at(p.dt_bias)));
  const float beta = strength(p, at(p.beta));
  for (int c = 0; c < p.v.width; ++c) {
    token.column_decay[c] = p.gv ? decay * exponential(at(p.gv, c)) : decay;
    token.beta[c] = p.beta.width > 1 ? strength(p, at(p.beta, c)) : beta;
  }
  for (int r = 0; r < p.gk.width; ++r) token.row_decay[r] = exponential(at(p.gk, r));
}

/// Advances columns [first, first + kColumns) of a state whose rows are `stride` apart.
void step(const Token& token, int first, int rows, int stride, float* __restrict state, float* output) {
  PartialSums recalled;
  for (int run = 0; run < rows; run += kRun) {
    float* sum = recalled.of_row(run);
#pragma omp simd
    for (int c = 0; c < kColumns; ++c) {
      for (int r = run; r < run + kRun; ++r) {
        float& s = state[r * stride + first + c];
        s = s * token.column_decay[first + c] * token.row_decay[r];
        sum[c] = std::fma(s, token.k[r], sum[c]);
      }
    }
  }
  float d[kColumns];
  for (int c = 0; c < kColumns; ++c) d[c] = token.beta[first + c] * (token.v[first + c] - recalled.total(c));
  PartialSums read;
  for (int run = 0; run < rows; run += kRun) {
    float* sum = read.of_row(run);
#pragma omp simd
    for (int c = 0; c < kColumns; ++c) {
      for (int r = run; r < run + kRun; ++r) {
        float& s = state[r * stride + first + c];
        s = std::fma(token.k[r], d[c], s);
        sum[c] = std::fma(s, token.q[r], sum[c]);
      }
    }
  }
  for (int c = 0; c < kColumns; ++c) output[first + c] = read.total(c);
}

void run_head(const Problem& p, int sequence, int head) {
  const Span span = p.batch.sequence(sequence);
  const int rows = padded_key_size(p.k.width);
  const int stride = p.v.width + kColumns;  // A power of two would crowd a column into few cache sets.
  std::vector<float> state(static_cast<size_t>(rows) * stride);
  load_state(p, sequence, head, state.data(), stride);
  Token token;
  token.row_decay.fill(1);
  Vector output{};
  for (int t = 0; t < span.length; ++t) {
    load_token(p, span, t, head, token);
    for (int c = 0; c < p.v.width; c += kColumns) step(token, c, rows, stride, state.data(), output.data());
    store_vector(p.o, span, t, head, output.data());
  }
  store_state(p, sequence, head, state.data(), stride);
}

}  // namespace
}  // namespace lockstep::gated_delta::reference::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lockstep::gated_delta::reference {
namespace {

HWY_EXPORT(run_head);

}  // namespace

void recurrent(const Problem& p) {
  for_each_head(p.batch.sequences, p.heads,
                [&](int sequence, int head) { HWY_DYNAMIC_DISPATCH(run_head)(p, sequence, head); });
}

}  // namespace lockstep::gated_delta::reference
#endif
