// What the CPU forms share: the loop over independent heads, and moving a head's values in and out.
#pragma once

#include <cmath>
#include <exception>
#include <vector>

#include "metadata/float_environment.h"
#include "metadata/gated_delta/problem.h"
#include "reference/formats.h"

namespace lockstep::gated_delta::reference {

/// Calls work(i, head) for each i below `count` and each head, in parallel.
template <class Work>
void for_each_head(int count, int heads, const Work& work) {
  const int64_t tasks = int64_t{count} * heads;
  std::exception_ptr failure;
#pragma omp parallel if (tasks > 1)
  {
    const DefaultFloatEnvironment environment;
#pragma omp for schedule(dynamic)
    for (int64_t task = 0; task < tasks; ++task) {
      try {
        work(static_cast<int>(task / heads), static_cast<int>(task % heads));
      } catch (...) {
#pragma omp critical
        failure = std::current_exception();
      }
    }
  }
  if (failure) std::rethrow_exception(failure);
}

/// The GPU's arithmetic gives one NaN only.
inline float canonical(float value) { return std::isnan(value) ? float_of(kNanBits) : value; }

/// Calls body(constant), where constant() is `type`, so that a loop in it is compiled for each type.
template <class Body>
[[gnu::always_inline]] inline void with_type(DType type, const Body& body) {
  if (type == DType::bf16) return body(std::integral_constant<DType, DType::bf16>{});
  if (type == DType::f16) return body(std::integral_constant<DType, DType::f16>{});
  body(std::integral_constant<DType, DType::f32>{});
}

inline void load_vector(const TokenArray& array, const Span& span, int token, int head, float* values) {
  const char* from = array.at(span, token, head);
  with_type(array.dtype, [&](auto type) {
    for (int i = 0; i < array.width; ++i) values[i] = load_float(type(), from, i);
  });
}

inline void store_vector(const TokenArray& array, const Span& span, int token, int head,
                         const float* values) {
  char* to = array.at(span, token, head);
  with_type(array.dtype, [&](auto type) {
    for (int i = 0; i < array.width; ++i) store_float(type(), to, i, canonical(values[i]));
  });
}

/// Copies a sequence's initial state for one head, if it has one, to rows that lie `stride` apart.
inline void load_state(const Problem& p, int sequence, int head, float* state, int stride) {
  const float* from = p.initial_state.matrix<float>(p.state_row(sequence), head);
  if (from == nullptr) return;
  for (int r = 0; r < p.k.width; ++r) {
    for (int c = 0; c < p.v.width; ++c) state[r * stride + c] = from[p.initial_state.index(r, c)];
  }
}

/// An empty sequence's state keeps its very bits.
inline void store_state(const Problem& p, int sequence, int head, const float* state, int stride) {
  float* to = p.final_state.matrix<float>(p.state_row(sequence), head);
  if (to == nullptr) return;
  const bool computed = p.batch.sequence(sequence).length > 0;
  for (int r = 0; r < p.k.width; ++r) {
    for (int c = 0; c < p.v.width; ++c) {
      const float value = state[r * stride + c];
      to[p.final_state.index(r, c)] = computed ? canonical(value) : value;
    }
  }
}

}  // namespace lockstep::gated_delta::reference
