// The ways in which attention kernels go wrong in practice, each on the smallest input that shows it.
#include <cmath>

#include "backend/attention.h"
#include "reference/formats.h"
#include "tests/attention/examples.h"
#include "tests/support/test.h"

namespace lockstep::test {
namespace {

using Values = std::vector<float>;

Values outputs(Device device, const AttentionArgs& args) { return outputs_of(attend_on(device, args)); }

/// The same request, with its last key given as the path of a tree's root.
AttentionArgs as_tree(AttentionArgs args) {
  const int keys = args.cache_seqlens.as<int32_t>()[0];
  args.tail_slots = ints({args.page_table.as<int32_t>()[keys - 1]}).reshape({1, 1});
  args.tail_lens = ints({1});
  args.cache_seqlens = ints({keys - 1});
  return args;
}

DEVICE_TEST_CASE("a window holds exactly its keys", "[attention]") {
  AttentionArgs decode = counting_call(1, 3);
  AttentionArgs prefill = counting_call(4, 4, 2);
  decode.window_left = prefill.window_left = 1;
  CHECK(outputs(device, decode) == Values{1.5});
  CHECK(outputs(device, as_tree(decode)) == Values{1.5});
  CHECK(outputs(device, prefill) == Values{0, 0.5, 1.5, 2.5});
  CHECK(std::abs(lses_of(attend_on(device, decode))[0] - std::log(2.0)) < 1e-6);
}

DEVICE_TEST_CASE("a verify mask is read with the window's offset", "[attention]") {
  AttentionArgs args = counting_call(2, 8);
  args.kv_indices = args.page_table.reshape({8}).slice(0, 3, 8);
  args.kv_indptr = ints({0, 5});
  args.page_table = args.cache_seqlens = {};
  args.key_offsets = ints({3});
  args.window_left = 3;
  args.custom_mask =
      Tensor::of(DType::u8, std::vector<uint8_t>{1, 1, 1, 1, 1, 1, 1, 0, 1, 1, 1, 1, 1, 1, 1, 1});
  args.mask_indptr = ints({0, 16});
  CHECK(outputs(device, args) == Values{4.5, 5.5});
}

DEVICE_TEST_CASE("local attention keeps to its chunk and its page table", "[attention]") {
  AttentionArgs prefill = counting_call(6, 6, 2);
  AttentionArgs decode = counting_call(1, 5, 2);
  prefill.attention_chunk = decode.attention_chunk = 4;
  CHECK(outputs(device, prefill) == Values{0, 0.5, 1, 1.5, 4, 4.5});
  CHECK(outputs(device, decode) == Values{4});
}

DEVICE_TEST_CASE("unwritten slots after the last token do not matter", "[attention]") {
  const AttentionArgs args = counting_call(1, 1, 4);
  set_position(args, args.v_cache, 0, 1);
  const AttentionResult clean = attend_on(device, args);
  CHECK(outputs_of(clean) == Values{1});
  for (const float junk : {NAN, INFINITY}) {
    for (const int position : {1, 2, 3}) {
      set_position(args, args.k_cache, position, junk);
      set_position(args, args.v_cache, position, junk);
    }
    CHECK_SAME_BITS(attend_on(device, args), clean);
  }
}

DEVICE_TEST_CASE("a row with no keys gives zero and minus infinity, or its sink", "[attention]") {
  props::Scenario mla{.layer = {.latent = true, .value_width = 512},
                      .requests = {props::make_request(1, 0, 1)}};
  const AttentionResult result = attend_on(device, make_call(mla).args);
  CHECK(outputs_of(result) == Values{0});
  CHECK(lses_of(result) == Values{-INFINITY});

  AttentionArgs args = counting_call(1, 0);
  args.sinks = Tensor::of(DType::f32, Values{2.5});
  CHECK(lses_of(attend_on(device, args)) == Values{2.5});
}

DEVICE_TEST_CASE("the soft cap comes before the mask", "[attention]") {
  AttentionArgs args = counting_call(2, 2);
  args.softcap = 1;
  CHECK(outputs(device, args) == Values{0, 0.5});
}

DEVICE_TEST_CASE("the sink counts once on every path", "[attention]") {
  AttentionArgs decode = counting_call(1, 1);
  AttentionArgs prefill = counting_call(3, 3);
  AttentionArgs split = counting_call(1, 4095, 64);
  set_position(decode, decode.v_cache, 0, 1);
  set_position(prefill, prefill.v_cache, 0, 1);
  decode.sinks = prefill.sinks = split.sinks = Tensor::zeros(DType::bf16, {1});
  split.num_splits = 4;
  CHECK(outputs(device, decode) == Values{0.5});
  CHECK(outputs(device, as_tree(decode)) == Values{0.5});
  CHECK(outputs(device, prefill)[0] == 0.5);
  CHECK(std::abs(lses_of(attend_on(device, split))[0] - std::log(4096.0)) < 1e-5);
}

DEVICE_TEST_CASE("fp8 scales apply to cached and new keys", "[attention]") {
  AttentionArgs args = counting_call(1, 2, 1, DType::e4m3);
  args.k_descale = Tensor::of(DType::f32, Values{0.25});
  args.v_descale = Tensor::of(DType::f32, Values{0.5});
  set_position(args, args.v_cache, 0, 2);
  set_position(args, args.v_cache, 1, 6);
  CHECK(outputs(device, args) == Values{2});

  // The cached key's true score is ln 3, and the new one's is 0.
  store_float(DType::bf16, args.q.data, 0, 1);
  set_position(args, args.k_cache, 0, 4);
  args.softmax_scale = std::log(3.0);
  CHECK(outputs(device, args) == Values{1.5});
}

DEVICE_TEST_CASE("the temperature follows the query's position", "[attention]") {
  AttentionArgs args = counting_call(1, 17);
  store_float(DType::bf16, args.q.data, 0, 1);
  set_position(args, args.k_cache, 16, 1);
  args.softmax_scale = std::log(3.0);
  args.xai_temperature_len = 4;
  args.window_left = 1;
  // At position 16 the logits double: the weights are 1 and 9.
  CHECK(std::abs(lses_of(attend_on(device, args))[0] - std::log(10.0)) < 1e-5);
}

}  // namespace
}  // namespace lockstep::test
