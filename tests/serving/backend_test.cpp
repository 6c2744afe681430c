// Ways in which serving backends go wrong in practice, and bad calls.
#include "property_tests/random.h"
#include "tests/serving/support.h"
#include "tools/io/compare.h"

namespace lockstep::test {

DEVICE_TEST_CASE("a window holds in decode, prefill and verify alike", "[backend]") {
  const Layer two{.sliding_window_size = 1};
  attend_batch(device, one_request("DECODE", 3), two, 1).check_sees(0, {17, 18});
  CHECK(attend_batch(device, prefilling(4, 4, {{"page_size", 4}}), two, 4).out ==
        std::vector<float>{16, 16.5, 17.5, 18.5});
  CHECK(attend_batch(device, verifying(6, 2, true), {.sliding_window_size = 3}, 2).out ==
        std::vector<float>{20.5, 21.5});
}

DEVICE_TEST_CASE("a local layer follows shuffled pages to the context's end", "[backend]") {
  const Fields table{
      {"page_size", 2}, {"context_len", 6}, {"req_to_token", matrix_of({{10, 11, 4, 5, 14, 15}})}};
  attend_batch(device, prefilling(6, 6, table), {.attention_chunk_size = 4}, 6).check_sees(5, {14, 15});
  attend_batch(device, one_request("DECODE", 5, table), {.attention_chunk_size = 4}, 1).check_sees(0, {14});
}

DEVICE_TEST_CASE("each branch sees a partial page once", "[backend]") {
  const Values row{4, 5, 6, 7, 8, 9, 10, 11, 20, 21, 22, 23, 12, 13, 14, 15, 28, 29, 30, 31, 0, 0, 0, 0};
  const Fields batch = drafting(
      7, 2, 2,
      {{"page_size", 4}, {"speculative_step_id", 1}, {"req_to_token", matrix_of({row})}, {"cascade", 1}});
  const Layer layer = placed(device, {});
  const ErrorFlag flag(device);
  copy_partial_pages(to_device(device, batch), std::vector<PooledCache>{{layer.v_cache}}, flag);
  flag.check();
  CHECK(firsts(layer.v_cache.slice(0, 11, 16)) == std::vector<float>{11, 8, 9, 10, 15});
  const Rows rows = attend_batch(device, batch, layer, 2);
  rows.check_sees(0, {4, 5, 6, 7, 8, 9, 10, 11, 20});
  rows.check_sees(1, {4, 5, 6, 7, 8, 9, 10, 15, 28});
}

DEVICE_TEST_CASE("an fp8 prefix and new tokens are scaled alike", "[backend]") {
  const Tensor cache = Tensor::zeros(DType::e4m3, {32, 1, 8});
  const Layer layer = placed(device, {.scaling = 0.125,
                                      .k_cache = cache,
                                      .v_cache = cache.clone(),
                                      .k_scale = scalar(0.25),
                                      .v_scale = scalar(0.5)});
  Backend backend(to_device(device, prefilling(1, 1)));
  const auto extend = [&](int64_t length, float key, float value, float query) {
    const Fields batch = to_device(device, prefilling(length, 1));
    backend.prepare(batch);
    LayerCall call = call_of(device, 1, 8, 8, query);
    call.k = to_device(device, constant(DType::f16, {1, 1, 8}, key));
    call.v = to_device(device, constant(DType::f16, {1, 1, 8}, value));
    backend.forward(layer, call);
    backend.check();
    return Rows(call.result);
  };
  extend(1, 1, 1, 0);
  CHECK(extend(2, 2, 3, 0).out[0] == 2);
  CHECK(std::abs(extend(2, 2, 3, 1).lse[0] - std::log(std::exp(1) + std::exp(2))) < 1e-5);
}

DEVICE_TEST_CASE("a replay has the bits of a fresh eager run", "[backend]") {
  props::Rng rng(1);
  const Fields config = to_device(
      device, Fields{{"page_size", 64}, {"req_to_token", matrix_of({run_of(64, 192), run_of(256, 192)})}});
  const Layer layer =
      placed(device, {.k_cache = normal_tensor(rng, DType::f16, {448, 1, 576}), .latent_size = 512});
  const auto batch_of = [](const Values& lengths) {
    return Fields{{"forward_mode", "DECODE"},
                  {"req_pool_indices", index_tensor({0, 1})},
                  {"seq_lens", index_tensor(lengths)}};
  };
  Backend backend(config);
  const LayerCall call = call_of(device, 2, 576, 512, 0.5);
  const auto step = [&](gpu::Stream stream) {
    backend.capture(batch_of({1, 1}), 2);
    backend.forward(layer, call, stream);
  };
  backend.init_graph_state(batch_of({1, 1}), 4);
  const auto graph = device == Device::cuda ? std::optional<gpu::Graph>(step) : std::nullopt;
  for (const Values& lengths : {Values{130, 3}, Values{2, 70}}) {
    const Fields batch = to_device(device, batch_of(lengths));
    backend.replay(batch);
    graph ? graph->replay() : step(nullptr);
    const LayerCall fresh = call_of(device, 2, 576, 512, 0.5);
    backend.prepare(batch);
    backend.forward(layer, fresh);
    backend.check();
    CHECK_FALSE(io::compare_bits("out", to_device(Device::cpu, call.result.out),
                                 to_device(Device::cpu, fresh.result.out)));
    CHECK(Rows(call.result).lse == Rows(fresh.result).lse);
  }
}

DEVICE_TEST_CASE("a call may name its slots, and have spare rows", "[backend]") {
  const Fields batch =
      to_device(device, one_request("DECODE", 2, {shifted_pool(), {"encoder_lens", index_tensor({2})}}));
  Backend backend(batch);
  backend.prepare(batch);
  LayerCall call = call_of(device, 2, 8, 8);
  call.k = call.v = to_device(device, constant(DType::f16, {2, 1, 8}, 50));
  call.out_cache_loc = to_device(device, index_tensor({19, 0}));
  backend.forward(placed(device, {.in_window_pool = true}), call);
  CHECK(Rows(call.result).out == std::vector<float>{(118 + 50) / 2.0, 0});
  call.out_cache_loc = to_device(device, index_tensor({17, -1}));
  backend.forward(placed(device, {.kind = LayerKind::cross}), call);
  backend.check();
  Rows(call.result).check_sees(0, {16, 50});
}

DEVICE_TEST_CASE("an invalid batch leaves the cache alone", "[backend]") {
  const Fields good = to_device(device, one_request("DECODE", 2));
  const Fields bad = to_device(device, one_request("DECODE", 2, {{"req_pool_indices", index_tensor({7})}}));
  Backend backend(good);
  backend.prepare(good);
  const Layer layer = placed(device, {});
  LayerCall call = call_of(device, 1, 8, 8);
  call.k = call.v = call.q;
  check_refused(
      [&] {
        backend.prepare(bad);
        backend.forward(layer, call);
        backend.check();
      },
      "req_pool_indices[0] is 7");
  CHECK(firsts(layer.v_cache) == firsts(numbered_cache(8)));
}

DEVICE_TEST_CASE("an idle batch stores nothing", "[backend]") {
  Backend backend(to_device(device, one_request("DECODE", 1)));
  backend.init_graph_state({{"forward_mode", "DECODE"}}, 1);
  backend.capture({{"forward_mode", "DECODE"}}, 1);
  const Layer layer = placed(device, {});
  LayerCall call = call_of(device, 1, 8, 8);
  call.k = call.v = call.q;
  for (const int64_t length : {0, 1}) {
    const Fields batch = to_device(device, one_request("IDLE", length));
    backend.replay(batch);
    backend.forward(layer, call);
    backend.check();
  }
  CHECK(firsts(layer.v_cache) == firsts(numbered_cache(8)));
}

TEST_CASE("the backend refuses what has no meaning", "[backend]") {
  const auto check = [](const Fields& batch, const Layer& layer, int64_t tokens, const std::string& message) {
    check_refused([&] { attend_batch(Device::cpu, batch, layer, tokens); }, message);
  };
  check(verifying(2, 2, true), {.kind = LayerKind::encoder_only}, 2, "an encoder-only layer has no meaning");
  check(one_request("DECODE", 2), {.kind = LayerKind::cross}, 1, "encoder_lens is missing");
  check(prefilling(4, 3), {}, 2, "q has shape [2, 1, 8]; the prepared batch needs [3,");
  Backend backend(one_request("DECODE", 1));
  check_refused([&] { backend.forward({}, {}); }, "no batch is prepared");
  check_refused([&] { backend.replay(one_request("DECODE", 1)); }, "no graph state for DECODE");
  check_refused([&] { backend.init_graph_state({{"forward_mode", "EXTEND"}}, 2); }, "forward_mode is EXTEND");
}

}  // namespace lockstep::test
