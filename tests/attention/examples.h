// Small attention calls whose results can be worked out by hand.
#pragma once

#include <vector>

#include "metadata/attention/args.h"
#include "property_tests/attention/scenario/call.h"

namespace lockstep::test {

Tensor ints(const std::vector<int32_t>& values);

/// One causal request with one head, on pages in falling order. Q is zero and every element of value j is j,
/// so an output is the mean of the positions that the query sees.
AttentionArgs counting_call(int queries, int keys, int page_size = 1, DType cache_type = DType::bf16);

/// Sets every element at one position of the first request's cache.
void set_position(const AttentionArgs& args, const Tensor& cache, int position, float value);

/// The first column of each row, and the rows' LSEs.
std::vector<float> outputs_of(const AttentionResult& result);
std::vector<float> lses_of(const AttentionResult& result);

/// Random values: 4 heads on 2, pages of 16, and requests of (queries x keys) 1 x 70, 9 x 150 and 5 x 5.
props::Scenario mixed_scenario();

/// Describes how the bits differ, or says "same bits".
std::string bit_difference(const AttentionResult& actual, const AttentionResult& expected);

#define CHECK_SAME_BITS(...) CHECK(::lockstep::test::bit_difference(__VA_ARGS__) == "same bits")

}  // namespace lockstep::test
