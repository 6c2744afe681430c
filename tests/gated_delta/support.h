// Small helpers for the gated delta rule's tests.
#pragma once

#include "backend/gated_delta/gated_delta.h"
#include "property_tests/gated_delta/recipe.h"
#include "tests/support/test.h"
#include "tools/io/compare.h"

namespace lockstep::test {

using namespace gated_delta;

inline bool same_bits(const Tensor& a, const Tensor& b) { return !io::compare_bits("tensor", a, b); }

inline void check_same(const Result& a, const Result& b) {
  CHECK(same_bits(a.o, b.o));
  CHECK(same_bits(a.final_state, b.final_state));
}

inline Args random_call(const props::DeltaRecipe& recipe) { return props::make_args(recipe, props::Rng(1)); }

inline Tensor indices(const std::vector<int64_t>& values) { return Tensor::of(DType::i64, values); }

}  // namespace lockstep::test
