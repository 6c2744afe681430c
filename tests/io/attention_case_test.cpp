#include "backend/attention.h"
#include "property_tests/attention/draw/draw.h"
#include "property_tests/harness/runner.h"
#include "tests/attention/examples.h"
#include "tests/support/files.h"
#include "tests/support/test.h"
#include "tools/io/attention/case.h"
#include "tools/io/attention/compact.h"

namespace lockstep::io {
namespace {

using test::counting_call;
using test::outputs_of;
using Values = std::vector<float>;

AttentionArgs read(const TensorFile& file) {
  CaseReader reader(file);
  return read_attention_case(reader);
}

Values outputs(const TensorFile& file) { return outputs_of(attend_on(Device::cpu, read(file))); }

/// One dense request of two queries and four keys, with nothing but the three required tensors.
TensorFile bare_case(std::map<std::string, std::string> scalars = {}) {
  const AttentionArgs args = counting_call(2, 4, 4);
  return {{{"q", args.q.reshape({1, 2, 1, 64})}, {"k_cache", args.k_cache}, {"v_cache", args.v_cache}},
          std::move(scalars)};
}

TEST_CASE("a case has FlashAttention's defaults, and scalars as JSON or Python print them", "[io]") {
  CHECK(outputs(bare_case()) == Values{1.5, 1.5});
  CHECK(outputs(bare_case({{"causal", "False"},
                           {"softmax_scale", "None"},
                           {"sinks", "null"},
                           {"window_size", "(-1, -1)"},
                           {"dropout_p", "0.0"}})) == Values{1.5, 1.5});
  for (const char* yes : {"true", "True", "1", " true\r\n"})
    CHECK(outputs(bare_case({{"causal", yes}})) == Values{1, 1.5});
  for (const char* window : {"[1, 0]", "(1, 0)", "[1,0]", "(1.0, 0,)"})
    CHECK(outputs(bare_case({{"window_size", window}})) == Values{1.5, 2.5});
  CHECK(outputs(bare_case({{"cache_seqlens", "2"}, {"v_descale", "3"}})) == Values{1.5, 1.5});
}

TEST_CASE("a case can use the names of flash_attn_varlen_func", "[io]") {
  const AttentionArgs args = counting_call(1, 4, 4);
  TensorFile file{{{"q", args.q},
                   {"k", args.k_cache.reshape({4, 1, 64})},
                   {"v", args.v_cache.reshape({4, 1, 64})},
                   {"cu_seqlens_q", args.cu_seqlens_q},
                   {"cu_seqlens_k", test::ints({0, 4})}},
                  {{"max_seqlen_k", "4"}}};
  CHECK(outputs(file) == Values{1.5});
  file.tensors["seqused_k"] = test::ints({3});
  CHECK(outputs(file) == Values{1});
}

TEST_CASE("what a case cannot honour is refused by name", "[io]") {
  const std::vector<std::array<const char*, 3>> scalars{{"causal", "maybe", "causal is 'maybe'"},
                                                        {"window_size", "63", "window_size is '63'"},
                                                        {"window_size", "[1]", "window_size has 1 entries"},
                                                        {"num_splits", "1.5", "num_splits is '1.5'"},
                                                        {"softcap", "30,0", "softcap is '30,0'"},
                                                        {"sinks", "[0.5]", "it must be a tensor"},
                                                        {"only_qv", "True", "only_qv is 'True'"},
                                                        {"score_mod", "<function f>", "score_mod"},
                                                        {"sm_scale", "0.1", "use softmax_scale"},
                                                        {"key_part", "half", "key_part is 'half'"},
                                                        {"format_version", "99", "format_version is 99"},
                                                        {"kind", "mystery", "no case kind 'mystery'"}};
  for (const auto& entry : scalars)
    test::check_refused([&] { read(bare_case({{entry[0], entry[1]}})); }, entry[2]);
  for (const std::string name : {"rotary_cos", "alibi_slopes", "seqused_q", "k", "softmax_scale"}) {
    TensorFile file = bare_case();
    file.tensors[name] = test::ints({1});
    test::check_refused([&] { read(file); }, name + " is ");
  }
}

TEST_CASE("concatenated MLA needs v_cache to equal k_cache's first columns", "[io]") {
  props::Scenario scenario = test::mixed_scenario();
  scenario.layer = {.latent = true, .value_width = 512};
  const AttentionResult apart = attend_on(Device::cpu, make_call(scenario).args);
  scenario.layout.joined = true;
  TensorFile file = attention_case(make_call(scenario).args);
  CHECK_SAME_BITS(attend_on(Device::cpu, read(file)), apart);
  file.tensors["v_cache"] = Tensor::zeros(DType::bf16, file.tensors["v_cache"].shape);
  test::check_refused([&] { read(file); }, "v_cache differs from the first 512 columns of k_cache");
}

TEST_CASE("compacting keeps only the pages that are read", "[io]") {
  AttentionArgs args = counting_call(1, 100, 4);
  args.window_left = 5;
  CHECK(compact(args).k_cache.shape[0] == 2);
  CHECK(outputs_of(attend_on(Device::cpu, compact(args))) == Values{96.5});
}

TEST_CASE("any call keeps its bits through compacting and a file", "[io]") {
  const test::TempDir dir;
  const auto round_trip = [&](props::Trial& trial) {
    const props::Variants all(props::attention_variants().begin(), props::attention_variants().end());
    const AttentionArgs args = make_call(draw_scenario(trial, all, 1'000'000)).args;
    write_safetensors(dir / "case", attention_case(compact(args)));
    const std::string difference = test::bit_difference(
        attend_on(Device::cpu, read(read_safetensors(dir / "case"))), attend_on(Device::cpu, args));
    props::expect(difference == "same bits", "{}", difference);
  };
  const props::Outcome outcome =
      props::run_property({.name = "file", .body = round_trip, .exclusive = true}, {.end = 150});
  CHECK(outcome.failure.value_or(props::Failure{.message = "none"}).message == "none");
}

}  // namespace
}  // namespace lockstep::io
