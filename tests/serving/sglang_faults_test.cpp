// A1 to A10 of docs/sglang-faults.md, through the backend.
#include "backend/merge.h"
#include "tests/serving/support.h"

namespace lockstep::test {
namespace {

/// By one pass, and by the cascade.
std::vector<Rows> both_routes(Device device, const Fields& batch, const Layer& layer, int64_t tokens,
                              float query = 0) {
  return {attend_batch(device, batch, layer, tokens, query),
          attend_batch(device, with(batch, {{"cascade", 1}}), layer, tokens, query)};
}

}  // namespace

DEVICE_TEST_CASE("A1: the cascade counts a sink once", "[backend]") {
  const Layer layer{.sinks = scalar(0)};
  for (const Rows& rows : both_routes(device, verifying(1, 2, false), layer, 2))
    rows.check_sees(0, {16, 17}, 1);
  for (const Rows& rows : both_routes(device, drafting(1, 2, 2), layer, 2)) rows.check_sees(1, {16, 19}, 1);
}

DEVICE_TEST_CASE("A2: draft branches have their own windows", "[backend]") {
  const Layer layer{.sliding_window_size = 2, .in_window_pool = true};
  for (const Rows& rows : both_routes(device, drafting(4, 2, 2), layer, 2)) {
    rows.check_sees(0, {18, 19, 20});
    rows.check_sees(1, {18, 19, 22});
  }
  for (const Rows& rows : both_routes(device, drafting(4, 2, 2, {shifted_pool()}), layer, 2))
    rows.check_sees(1, {118, 119, 122});
}

DEVICE_TEST_CASE("A3: an MLA tree reads slots at any page size", "[backend]") {
  for (const Rows& rows :
       both_routes(device, verifying(2, 2, false, {{"page_size", 2}}), {.latent_size = 16}, 2)) {
    rows.check_sees(0, {16, 17, 18});
  }
}

DEVICE_TEST_CASE("A4: a tree reads V with its own width", "[backend]") {
  for (const Rows& rows : both_routes(device, verifying(2, 3, false), {.k_cache = numbered_cache(16)}, 3)) {
    rows.check_sees(2, {16, 17, 18, 20});
  }
}

DEVICE_TEST_CASE("A5: a tree's window follows the depth", "[backend]") {
  for (const Rows& rows : both_routes(device, verifying(3, 3, false), {.sliding_window_size = 2}, 3))
    rows.check_sees(2, {18, 19, 21});
}

DEVICE_TEST_CASE("A6: the temperature follows the position in the history", "[backend]") {
  // Every score is 1, and at position 16 the temperature doubles it.
  Layer layer{.scaling = 0.125, .xai_temperature_len = 4, .k_cache = constant(DType::f16, {160, 1, 8}, 1)};
  for (const int64_t window : {-1, 3}) {
    layer.sliding_window_size = window;
    const auto check = [&](const Rows& rows) {
      CHECK(std::abs(rows.lse.back() - 2 - std::log(window < 0 ? 17 : 4)) < 1e-5);
    };
    check(attend_batch(device, one_request("DECODE", 17), layer, 1, 1));
    check(attend_batch(device, prefilling(17, 2), layer, 2, 1));
    for (const Rows& rows : both_routes(device, verifying(15, 4, false), layer, 4, 1)) check(rows);
  }
}

DEVICE_TEST_CASE("A7: windows hold in a chain and in the window pool", "[backend]") {
  const Layer layer{.sliding_window_size = 2, .in_window_pool = true};
  attend_batch(device, verifying(3, 3, true), layer, 3).check_sees(0, {17, 18, 19});
  attend_batch(device, prefilling(3, 1, {shifted_pool()}), layer, 1).check_sees(0, {116, 117, 118});
}

DEVICE_TEST_CASE("A8: an encoder-only window is symmetric", "[backend]") {
  const Rows rows =
      attend_batch(device, prefilling(4, 4), {.kind = LayerKind::encoder_only, .sliding_window_size = 1}, 4);
  rows.check_sees(0, {16, 17});
  rows.check_sees(2, {17, 18, 19});
  attend_batch(device, prefilling(4, 4), {.kind = LayerKind::encoder_only}, 4).check_sees(0, run_of(16, 4));
}

DEVICE_TEST_CASE("A9: every route keeps the layer's options", "[backend]") {
  const Tensor halves =
      rows_of(DType::e4m3, {160, 1, 8}, [](int64_t slot) { return static_cast<float>(slot % 16) / 2; });
  const Layer fp8{.k_cache = halves, .v_cache = halves, .v_scale = scalar(2)};
  for (const Rows& rows : both_routes(device, verifying(2, 3, false), fp8, 3))
    rows.check_sees(2, {0, 1, 2, 4});
  Layer local = fp8;
  local.attention_chunk_size = 2;
  attend_batch(device, prefilling(6, 6), local, 6).check_sees(5, {4, 5});

  const Layer mla{.sliding_window_size = 2, .sinks = scalar(0), .latent_size = 16};
  attend_batch(device, one_request("DECODE", 5), mla, 1).check_sees(0, {18, 19, 20}, 1);
  for (const Rows& rows : both_routes(device, verifying(3, 3, false), mla, 3))
    rows.check_sees(2, {18, 19, 21}, 1);
}

DEVICE_TEST_CASE("A9: prefix chunks keep the window and the cap, and count a sink once", "[backend]") {
  const Fields batch = to_device(device, prefilling(7, 1, {{"max_chunk_capacity", 2}}));
  Backend backend(batch);
  backend.prepare(batch);
  const auto expand = [&](const Tensor& slots) {
    const Values listed = index_values(to_device(Device::cpu, slots));
    const Tensor v = rows_of(DType::f16, {std::ssize(listed), 1, 8},
                             [&](int64_t i) { return static_cast<float>(listed[i]); });
    return KeysAndValues{to_device(device, v), to_device(device, v)};
  };
  const auto run = [&](const Layer& layer, float query) {
    const LayerCall call = call_of(device, 1, 8, 8, query);
    backend.forward_mha(placed(device, layer), call, expand(index_tensor({22})), expand);
    backend.check();
    return Rows(call.result);
  };
  run({.sliding_window_size = 3, .sinks = scalar(0), .latent_size = 16}, 0).check_sees(0, run_of(19, 4), 1);
  // The cap turns every score into 1.
  CHECK(std::abs(run({.logit_cap = 1, .latent_size = 16}, 1).lse[0] - 1 - std::log(7)) < 1e-5);
}

DEVICE_TEST_CASE("A10: empty rows give 0, and the sink or -inf", "[backend]") {
  const AttentionState empty{constant(DType::f32, {1, 1, 8}, NAN), constant(DType::f32, {1, 1}, -INFINITY)};
  const AttentionState merged = merge_on(device, empty, empty);
  CHECK(firsts(merged.output)[0] == 0);
  CHECK(firsts(merged.lse)[0] == -INFINITY);

  const Fields no_encoder = one_request("DECODE", 1, {{"encoder_lens", index_tensor({0})}});
  for (const Layer& layer :
       {Layer{.kind = LayerKind::cross}, Layer{.kind = LayerKind::cross, .sinks = scalar(3)},
        Layer{.kind = LayerKind::cross, .latent_size = 16}}) {
    const Rows rows = attend_batch(device, no_encoder, layer, 1);
    CHECK(rows.out[0] == 0);
    CHECK(rows.lse[0] == (layer.sinks ? 3 : -INFINITY));
  }
}

}  // namespace lockstep::test
