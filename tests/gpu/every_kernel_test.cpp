// One small call for each instance of the kernels. A sanitizer is too slow to reach them all by
// chance.
#include "backend/attention.h"
#include "backend/transforms.h"
#include "property_tests/attention/draw/draw.h"
#include "property_tests/metadata/op_inputs.h"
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

std::vector<props::Layer> head_classes(DType type) {
  return {{type, type, false, 64, 64, 1, 4},
          {type, type, false, 128, 128, 1, 4},
          {type, type, false, 192, 128, 1, 4},
          {type, type, false, 256, 256, 1, 4},
          {type, type, true, 64, 512, 1, 4}};
}

/// Rows for both warpgroups.
void check_prefills(DType type, int page_size) {
  for (const props::Layer& layer : head_classes(type))
    check_attention(
        {.layer = layer, .requests = {make_request(1, 300, 40)}, .layout = {.page_size = page_size}});
}

/// Each has a split row. The count of rows chooses the tile, and the kernel that combines the parts.
void check_decodes(DType type, int page_size) {
  for (props::Layer layer : head_classes(type)) {
    const auto check = [&](int requests, int queries) {
      props::Scenario scenario{
          .layer = layer, .layout = {.page_size = page_size}, .schedule = {.num_splits = 2}};
      for (int b = 0; b < requests; ++b)
        scenario.requests.push_back(make_request(b, b == 0 ? shape_of(layer).segment + 70 : 9, queries));
      check_attention(scenario);
    };
    check(2, 1);
    if (layer.key_width == layer.value_width && layer.key_width > 64) check(5, 8);
    layer.cache_type = DType::e4m3;
    check(2, 1);
  }
}

TEST_CASE("every bf16 prefill kernel gives the CPU's bits", "[kernels][gpu]") {
  check_prefills(DType::bf16, 1);
}
TEST_CASE("every fp16 prefill kernel gives the CPU's bits", "[kernels][gpu]") {
  check_prefills(DType::f16, 64);
}
TEST_CASE("every bf16 decode kernel gives the CPU's bits", "[kernels][gpu]") {
  check_decodes(DType::bf16, 64);
}
TEST_CASE("every fp16 decode kernel gives the CPU's bits", "[kernels][gpu]") { check_decodes(DType::f16, 1); }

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

TEST_CASE("every transform that takes no batch gives the CPU's outputs", "[kernels][gpu]") {
  const props::serving::Model model{.page_size = 4, .context = 100, .topk = 2, .window = 5, .mapped = true};
  for (const std::string_view op : transform_names()) {
    if (props::serving::takes_batch(op)) continue;
    props::Rng rng(1);
    const Fields inputs = props::serving::op_inputs(op, model, {{70, 3}, {9, 9}}, rng);
    const Fields on_gpu = transform_on(Device::cuda, op, inputs);
    for (const auto& [name, field] : transform_on(Device::cpu, op, inputs)) {
      INFO(op << ": " << name);
      const auto* expected = std::get_if<Tensor>(&field);
      if (expected != nullptr && *expected) CHECK(same_bits(tensor_field(on_gpu, name), *expected));
    }
  }
}

}  // namespace
}  // namespace lockstep::test
