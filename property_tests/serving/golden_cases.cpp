// The backend's inputs of `golden record`: merges, stores, and the routes that merge.
#include <cmath>
#include <numeric>

#include "metadata/transform/fields.h"
#include "property_tests/random.h"
#include "tools/io/attention/case.h"
#include "tools/io/golden.h"

namespace lockstep::props::serving {
namespace {

Tensor shuffled_slots(Rng& rng, int slots, const Extents& shape) {
  std::vector<int32_t> order(slots);
  std::iota(order.begin(), order.end(), 0);
  rng.shuffle(order);
  order.resize(byte_size(DType::u8, shape));
  return Tensor::of(DType::i32, order).reshape(shape);
}

/// Among its rows are those with either side empty, and with both.
io::TensorFile merge_case(DType type) {
  Rng rng(1);
  io::TensorFile file = io::new_case("merge");
  for (const char* name : {"v_a", "v_b"}) file.tensors[name] = normal_tensor(rng, type, {12, 4, 40});
  for (const char* name : {"s_a", "s_b"}) file.tensors[name] = normal_tensor(rng, DType::f32, {12, 4}, 4);
  std::ranges::copy(std::array{-INFINITY, 1.0F, -INFINITY, INFINITY}, file.tensors["s_a"].as<float>());
  std::ranges::copy(std::array{1.0F, -INFINITY, -INFINITY, 2.0F}, file.tensors["s_b"].as<float>());
  return file;
}

/// Some of K overflows fp8, and some of V is subnormal in it.
io::TensorFile store_case(DType type, DType cache_type, bool latent) {
  Rng rng(2);
  const int64_t heads = latent ? 1 : 2;
  io::TensorFile file = io::new_case("store");
  file.tensors = {{"loc", shuffled_slots(rng, 16, {9})},
                  {"k", normal_tensor(rng, type, {9, heads, latent ? 512 : 64}, 60)},
                  {latent ? "k_rope" : "v", normal_tensor(rng, type, {9, heads, 64}, 0.1F)},
                  {"k_cache", Tensor::zeros(cache_type, {4, 4, heads, latent ? 576 : 64})}};
  if (latent) return file;
  file.tensors["v_cache"] = file.tensors["k_cache"];
  file.metadata.insert({{"k_scale", "0.3"}, {"v_scale", "1.7"}});
  return file;
}

io::TensorFile as_kind(const std::string& kind, const AttentionArgs& args) {
  io::TensorFile file = io::attention_case(args);
  file.metadata["kind"] = kind;
  return file;
}

/// Two trees of four nodes. The second has an empty prefix.
io::TensorFile cascade_case(DType type, int64_t window) {
  Rng rng(3);
  return as_kind("cascade", {.q = normal_tensor(rng, type, {8, 4, 64}),
                             .k_cache = normal_tensor(rng, type, {10, 16, 1, 64}),
                             .v_cache = normal_tensor(rng, type, {10, 16, 1, 64}),
                             .cu_seqlens_q = index_tensor({0, 4, 8}),
                             .page_table = shuffled_slots(rng, 10, {10}).reshape({1, 10}),
                             .cache_seqlens = index_tensor({141, 0}),
                             .cache_batch_idx = index_tensor({0, 0}),
                             .tail_slots = shuffled_slots(rng, 160, {8, 3}),
                             .tail_lens = index_tensor({1, 2, 2, 3, 1, 2, 3, 3}),
                             .sinks = normal_tensor(rng, DType::f32, {4}),
                             .causal = true,
                             .window_left = window});
}

/// MLA's head sizes. The second request's prefix runs out after the first of three chunks.
io::TensorFile chunked_prefix_case(double cap, int64_t window) {
  Rng rng(4);
  const auto vectors = [&](int64_t rows, int64_t width) {
    return normal_tensor(rng, DType::bf16, {rows, 1, width});
  };
  io::TensorFile file = as_kind("chunked_prefix", {.q = vectors(9, 192),
                                                   .k_cache = vectors(9, 192),
                                                   .v_cache = vectors(9, 128),
                                                   .cu_seqlens_q = index_tensor({0, 5, 9}),
                                                   .cu_seqlens_k = index_tensor({0, 5, 9}),
                                                   .sinks = normal_tensor(rng, DType::f32, {1}),
                                                   .causal = true,
                                                   .window_left = window,
                                                   .softcap = cap});
  file.tensors.merge(io::Tensors{{"slot_k", vectors(100, 192)},
                                 {"slot_v", vectors(100, 128)},
                                 {"req_to_token", shuffled_slots(rng, 100, {2, 50})},
                                 {"req_pool_indices", index_tensor({1, 0})},
                                 {"extend_prefix_lens", index_tensor({45, 11})}});
  file.metadata["max_chunk_capacity"] = "40";
  return file;
}

io::Cases backend_cases() {
  using enum DType;
  return {{"merge-fp32", merge_case(f32)},
          {"merge-bf16", merge_case(bf16)},
          {"merge-fp16", merge_case(f16)},
          {"store-bf16", store_case(bf16, bf16, false)},
          {"store-bf16-to-fp8", store_case(bf16, e4m3, false)},
          {"store-fp16-to-fp8", store_case(f16, e4m3, false)},
          {"store-mla-fp8", store_case(bf16, e4m3, true)},
          {"cascade-merged", cascade_case(bf16, -1)},
          {"cascade-merged-fp16-window", cascade_case(f16, 20)},
          {"chunked-prefix", chunked_prefix_case(0, -1)},
          {"chunked-prefix-cap-window", chunked_prefix_case(3, 30)}};
}

const Registered<io::GoldenSource> entry{{"backend", backend_cases}};

}  // namespace
}  // namespace lockstep::props::serving
