// Merges, stores and moves.
#include "backend/merge.h"
#include "property_tests/random.h"
#include "tests/serving/support.h"
#include "tools/io/compare.h"

namespace lockstep::test {
namespace {

AttentionState state_of(float output, const std::vector<float>& lse, int64_t tokens = 1) {
  const int64_t heads = std::ssize(lse) / tokens;
  return {constant(DType::f32, {tokens, heads, 1}, output),
          Tensor::of(DType::f32, lse).reshape({tokens, heads})};
}

bool is_near(const Tensor& tensor, const std::vector<double>& expected) {
  return std::ranges::equal(firsts(tensor.reshape({tensor.elements()})), expected,
                            [](float a, double b) { return std::abs(a - b) < 1e-6; });
}

}  // namespace

DEVICE_TEST_CASE("a merge weighs by natural-log LSEs, by token and then head", "[backend]") {
  const float ln3 = std::log(3.0F);
  const AttentionState merged = merge_on(device, state_of(0, {ln3}), state_of(1, {0}));
  CHECK(is_near(merged.output, {0.25}));
  CHECK(is_near(merged.lse, {std::log(4)}));
  CHECK(is_near(merge_on(device, state_of(0, {0, ln3, 0, 0}, 2), state_of(1, {0, 0, 0, 0}, 2)).output,
                {0.5, 0.25, 0.5, 0.5}));
  const AttentionState three = state_of(0, std::vector<float>(6), 3);
  check_refused([&] { merge_on(device, three, {three.output, three.lse.transpose(0, 1)}); },
                "s_b is float32 [2, 3]");
}

DEVICE_TEST_CASE("a merge with an empty side is the other side", "[backend]") {
  for (const float empty : {-INFINITY, INFINITY}) {
    const AttentionState merged = merge_on(device, state_of(NAN, {empty}), state_of(0.3F, {-2.7F}));
    CHECK(firsts(merged.output)[0] == 0.3F);
    CHECK(firsts(merged.lse)[0] == -2.7F);
  }
}

DEVICE_TEST_CASE("a store scales only when it converts, and does not clamp", "[backend]") {
  const auto stored = [&](DType type, float value) {
    const Tensor source = to_device(device, constant(DType::bf16, {1, 1, 8}, value));
    const Tensor cache = zeros_on(device, type, {2, 1, 8});
    store_kv({to_device(device, index_tensor({1})), source, source, cache,
              zeros_on(device, type, cache.shape), to_device(device, scalar(0.25))},
             ErrorFlag(device));
    CHECK(firsts(source)[0] == value);
    return firsts(cache)[1];
  };
  CHECK(stored(DType::bf16, 3) == 3);
  CHECK(stored(DType::e4m3, 3) == 12);
  CHECK(std::isnan(stored(DType::e4m3, 120)));
}

DEVICE_TEST_CASE("a store names a slot out of range", "[backend]") {
  const Tensor source = to_device(device, constant(DType::bf16, {2, 1, 8}, 1));
  const Tensor cache = zeros_on(device, DType::bf16, {4, 1, 8});
  const ErrorFlag flag(device);
  check_refused(
      [&] {
        store_kv({to_device(device, index_tensor({0, 4})), source, source, cache, cache}, flag);
        flag.check();
      },
      "loc[1] is 4; the slot is out of range");
  if (device == Device::cpu) CHECK(firsts(cache) == std::vector<float>(4));
}

DEVICE_TEST_CASE("an accepted path moves up, in every cache", "[backend]") {
  const Fields batch =
      verifying(2, 6, false, {shifted_pool(), {"accept_index", matrix_of({{0, 2, 3, 5, -1}})}});
  std::vector<PooledCache> caches(70);
  for (PooledCache& pooled : caches)
    pooled = {to_device(device, numbered_cache(&pooled == caches.data() ? 3 : 8)), &pooled == &caches.back()};
  const ErrorFlag flag(device);
  move_accepted_paths(to_device(device, batch), caches, flag);
  flag.check();
  CHECK(firsts(caches.front().cache.slice(0, 17, 23)) == std::vector<float>{17, 18, 20, 21, 23, 22});
  CHECK(firsts(caches.back().cache.slice(0, 117, 123)) == std::vector<float>{117, 118, 120, 121, 123, 122});
  check_refused(
      [&] {
        move_accepted_paths(to_device(device, with(batch, {{"accept_index", matrix_of({{0, 3, 2}})}})),
                            caches, flag);
        flag.check();
      },
      "accept_index[0][2] is 2; it must be from 4 to 5");
}

DEVICE_TEST_CASE("offsets past 2^31 and 2^32 elements", "[backend]") {
  // On the CPU the untouched pages of this cache take no memory.
  props::Rng rng(1);
  const Layer layer{.k_cache = zeros_on(device, DType::e4m3, {116510, 64, 1, 576}), .latent_size = 512};
  const Tensor tokens = to_device(device, normal_tensor(rng, DType::f16, {3, 1, 576}));
  const auto verify_on_page = [&](int64_t page) {
    const Fields batch = to_device(device, verifying(0, 3, false,
                                                     {{"page_size", 64},
                                                      {"req_to_token", matrix_of({run_of(page * 64, 24)})},
                                                      {"accept_index", matrix_of({{0, 2}})}}));
    Backend backend(batch);
    backend.prepare(batch);
    LayerCall call = call_of(device, 3, 576, 512, 0.25);
    call.k = tokens;
    backend.forward(layer, call);
    move_accepted_paths(batch, std::vector<PooledCache>{{layer.k_cache}}, backend.flag());
    backend.check();
    return std::pair{to_device(Device::cpu, call.result.out),
                     to_device(Device::cpu, layer.k_cache.slice(0, page, page + 1)).clone()};
  };
  const auto low = verify_on_page(1);
  CHECK(firsts(low.first)[0] != 0);
  for (const int64_t page : {58255, 116509}) {
    const auto high = verify_on_page(page);
    CHECK_FALSE(io::compare_bits("out", high.first, low.first));
    CHECK_FALSE(io::compare_bits("cache", high.second, low.second));
  }
}

}  // namespace lockstep::test
