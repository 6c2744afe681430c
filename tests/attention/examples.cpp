#include "tests/attention/examples.h"

#include "tools/io/attention/rows.h"
#include "tools/io/compare.h"

namespace lockstep::test {

Tensor ints(const std::vector<int32_t>& values) { return Tensor::of(DType::i32, values); }

AttentionArgs counting_call(int queries, int keys, int page_size, DType cache_type) {
  constexpr int kWidth = 64;
  const int pages = std::max(ceil_div(keys, page_size), 1);
  std::vector<int32_t> table(pages);
  for (int column = 0; column < pages; ++column) table[column] = pages - 1 - column;
  AttentionArgs args{.q = Tensor::zeros(DType::bf16, {queries, 1, kWidth}),
                     .k_cache = Tensor::zeros(cache_type, {pages, page_size, 1, kWidth}),
                     .v_cache = Tensor::zeros(cache_type, {pages, page_size, 1, kWidth}),
                     .cu_seqlens_q = ints({0, queries}),
                     .page_table = ints(table).reshape({1, pages}),
                     .cache_seqlens = ints({keys}),
                     .causal = true};
  for (int j = 0; j < keys; ++j) set_position(args, args.v_cache, j, static_cast<float>(j));
  return args;
}

void set_position(const AttentionArgs& args, const Tensor& cache, int position, float value) {
  const int64_t page_size = cache.shape[1];
  const int64_t slot = args.page_table.as<int32_t>()[position / page_size] * page_size + position % page_size;
  for (int64_t d = 0; d < cache.shape[-1]; ++d)
    store_float(cache.dtype, cache.data, slot * cache.shape[-1] + d, value);
}

std::vector<float> outputs_of(const AttentionResult& result) {
  const io::ResultRows rows(result);
  std::vector<float> values(rows.out.shape[0]);
  for (int64_t row = 0; row < std::ssize(values); ++row) values[row] = rows.out_at(row, 0);
  return values;
}

std::vector<float> lses_of(const AttentionResult& result) {
  const Tensor lse = io::ResultRows(result).lse;
  return {lse.as<float>(), lse.as<float>() + lse.elements()};
}

props::Scenario mixed_scenario() {
  return {.layer = {.kv_heads = 2, .group = 2},
          .requests = {props::make_request(1, 70, 1), props::make_request(2, 150, 9),
                       props::make_request(3, 5, 5)},
          .layout = {.page_size = 16}};
}

std::string bit_difference(const AttentionResult& actual, const AttentionResult& expected) {
  const auto out = io::compare_bits("out", actual.out, expected.out);
  const auto lse = io::compare_bits("lse", actual.lse, expected.lse);
  if (!out && !lse) return "same bits";
  return (out ? "out: " + to_string(*out) : "") + (lse ? " lse: " + to_string(*lse) : "");
}

}  // namespace lockstep::test
