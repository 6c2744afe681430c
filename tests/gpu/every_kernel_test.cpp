// One small call for each instance of the larger kernels. A sanitizer is too slow to reach them all by
// chance.
#include "backend/attention.h"
#include "property_tests/attention/draw/draw.h"
#include "tests/attention/examples.h"
#include "tests/gated_delta/support.h"

namespace lockstep::test {
namespace {

using props::make_request;

void check_attention(const props::Scenario& scenario) {
  INFO(to_string(scenario));
  const AttentionArgs args = make_call(scenario).args;
  CHECK_SAME_BITS(attend_on(Device::cuda, args), attend_on(Device::cpu, args));
}

/// A split decode and a prefill of two warpgroups' rows, in each head class.
void check_head_classes(DType type, DType decode_cache_type, int decode_page, int prefill_page) {
  for (const auto& [key_width, value_width] :
       {std::pair(64, 64), {128, 128}, {192, 128}, {256, 256}, {64, 512}}) {
    const bool latent = value_width == kMaxLatentSize;
    props::Layer layer{type, type, latent, key_width, value_width, 1, 4};
    const int segment = shape_of(layer).segment;
    check_attention({.layer = layer,
                     .requests = {make_request(1, latent ? segment + 44 : 300, 40)},
                     .layout = {.page_size = prefill_page},
                     .schedule = {.num_splits = 2}});
    layer.cache_type = decode_cache_type;
    check_attention({.layer = layer,
                     .requests = {make_request(2, segment + 70, 1), make_request(3, 5, 1)},
                     .layout = {.page_size = decode_page},
                     .schedule = {.num_splits = 2}});
  }
}

TEST_CASE("every bf16 attention kernel gives the CPU's bits", "[kernels][gpu]") {
  check_head_classes(DType::bf16, DType::bf16, 64, 1);
}

TEST_CASE("every fp16 attention kernel gives the CPU's bits", "[kernels][gpu]") {
  check_head_classes(DType::f16, DType::e4m3, 1, 64);
}

void check_delta(const props::DeltaRecipe& recipe) {
  const Args args = random_call(recipe);
  check_same(run_on(Device::cuda, args), run_on(Device::cpu, args));
}

TEST_CASE("every gated delta kernel gives the CPU's bits", "[kernels][gpu]") {
  for (const int dk : {64, 128, 256}) {
    for (const bool flag : {false, true}) {
      check_delta({.dk = dk, .lengths = {3, 1}, .gk = flag});
      check_delta({.dk = dk, .lengths = {3, 1}, .gk = flag, .state_v_first = true});
      // More chunks than the scan has stages.
      check_delta(
          {.form = Form::chunked, .type = flag ? DType::f16 : DType::bf16, .dk = dk, .lengths = {260}});
    }
  }
  for (const DType type : {DType::bf16, DType::f16}) {
    const WuArgs args = props::make_w_u_args({.type = type, .lengths = {70}}, props::Rng(1));
    CHECK(same_bits(recompute_w_u_on(Device::cuda, args).w, recompute_w_u_on(Device::cpu, args).w));
  }
}

}  // namespace
}  // namespace lockstep::test
