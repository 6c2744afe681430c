#include <algorithm>
#include <numeric>

#include "reference/gated_delta/arithmetic.h"
#include "reference/gated_delta/heads.h"
#include "reference/gated_delta/reference.h"

namespace lockstep::gated_delta::reference {
namespace {

using Vector = std::vector<double>;

struct Token {
  const Problem& p;
  Span span;
  int index, head;

  /// Column c of an array that may have one value for all columns.
  [[nodiscard]] double at(const TokenArray& array, int c = 0) const {
    return entry(array, span, index, head, array.width > 1 ? c : 0);
  }

  [[nodiscard]] Vector key_vector(const TokenArray& array, double factor) const {
    Vector x(array.width);
    for (int r = 0; r < array.width; ++r) x[r] = entry(array, span, index, head / p.group, r);
    if (p.normalise) factor /= std::sqrt(std::inner_product(x.begin(), x.end(), x.begin(), 1e-6));
    for (double& value : x) value *= factor;
    return x;
  }

  [[nodiscard]] double gate() const {
    if (!p.a_log) return at(p.g);
    const double y = at(p.g) + at(p.dt_bias);
    return -std::exp(at(p.a_log)) * (y > 20 ? y : std::log1p(std::exp(y)));
  }

  [[nodiscard]] double beta(int c) const {
    if (!p.beta) return 1;
    return p.beta_ceiling != 0 ? p.beta_ceiling / (1 + std::exp(-at(p.beta, c))) : at(p.beta, c);
  }
};

/// `state` is [Dv, Dk].
void step(const Token& token, double scale, Vector& state, double* output) {
  const Problem& p = token.p;
  const int dk = p.k.width;
  const Vector k = token.key_vector(p.k, 1);
  const Vector q = token.key_vector(p.q, scale);
  const double g = token.gate();
  Vector row_decay(dk);
  for (int r = 0; r < dk; ++r) row_decay[r] = std::exp(g + token.at(p.gk, r));
  for (int c = 0; c < p.v.width; ++c) {
    double* column = &state[static_cast<size_t>(c) * dk];
    const double column_decay = std::exp(token.at(p.gv, c));
    for (int r = 0; r < dk; ++r) column[r] *= row_decay[r] * column_decay;
    const double d =
        token.beta(c) * (token.at(p.v, c) - std::transform_reduce(k.begin(), k.end(), column, 0.0));
    for (int r = 0; r < dk; ++r) column[r] += k[r] * d;
    output[c] = std::transform_reduce(q.begin(), q.end(), column, 0.0);
  }
}

}  // namespace

Result oracle(const Args& args) {
  const Problem p = describe(args);
  const int dk = p.k.width;
  const int dv = p.v.width;
  const double scale = args.scale.value_or(1 / std::sqrt(dk));
  Result result{Tensor::zeros(DType::f64, args.v.shape),
                Tensor::zeros(DType::f64, state_shape(args, p.state_rows))};
  const Tensor& states = result.final_state;
  if (args.initial_state) {
    std::copy_n(args.initial_state.clone().as<float>(), states.elements(), states.as<double>());
  }
  const StateArray pool{states.data, states.strides[0], states.strides[1], args.state_v_first ? 1 : dv,
                        args.state_v_first ? dk : 1};
  for_each_head(p.batch.sequences, p.heads, [&](int n, int head) {
    const Span span = p.batch.sequence(n);
    double* kept = pool.matrix<double>(p.state_row(n), head);
    Vector state(static_cast<size_t>(dk) * dv);
    for (int i = 0; kept != nullptr && i < dk * dv; ++i) state[i] = kept[pool.index(i % dk, i / dk)];
    for (int t = 0; t < span.length; ++t) {
      const int64_t token = int64_t{span.outer} * p.batch.length + span.first + t;
      step({p, span, t, head}, scale, state, result.o.as<double>() + (token * p.heads + head) * dv);
    }
    for (int i = 0; kept != nullptr && i < dk * dv; ++i) kept[pool.index(i % dk, i / dk)] = state[i];
  });
  return result;
}

}  // namespace lockstep::gated_delta::reference
