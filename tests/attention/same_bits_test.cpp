// The promise, on the shapes and in the conditions where other kernels break it.
#include <cfenv>

#if defined(__SSE__)
#include <xmmintrin.h>
#endif

#include "backend/attention.h"
#include "backend/device.h"
#include "property_tests/attention/execute.h"
#include "property_tests/harness/untouched.h"
#include "reference/attention.h"
#include "reference/vector/softmax.h"
#include "tests/attention/examples.h"
#include "tests/support/test.h"

namespace lockstep::test {
namespace {

using props::make_request;
using props::Request;
using props::Scenario;

AttentionResult compute(Device device, const Scenario& scenario) {
  return attend_on(device, make_call(scenario).args);
}

AttentionResult tokens_of(const AttentionResult& result, int64_t begin, int64_t end) {
  return {result.out.slice(0, begin, end), result.lse.slice(1, begin, end)};
}

Scenario gqa(std::vector<Request> requests) {
  return {.layer = {.key_width = 128, .value_width = 128, .group = 4},
          .requests = std::move(requests),
          .layout = {.page_size = 64, .shared_pages = true}};
}

Scenario mla(std::vector<Request> requests) {
  return {.layer = {.latent = true, .value_width = 512, .group = 16},
          .requests = std::move(requests),
          .layout = {.page_size = 64, .joined = true}};
}

DEVICE_TEST_CASE("a decode does not depend on its batch", "[attention]") {
  Scenario batch = gqa(std::vector(64, make_request(2, 8192, 1)));
  batch.requests[17] = make_request(1, 4096, 1);
  batch.schedule.num_splits = 0;
  CHECK_SAME_BITS(tokens_of(compute(device, batch), 17, 18), compute(device, gqa({batch.requests[17]})));
}

DEVICE_TEST_CASE("a prefill does not depend on its cached prefix", "[attention]") {
  const Request whole = make_request(1, 130, 130);
  const AttentionResult uncached = compute(device, gqa({whole}));
  for (const int cached : {1, 65, 129}) {
    Request rest = whole;
    rest.queries.erase(rest.queries.begin(), rest.queries.begin() + cached);
    CHECK_SAME_BITS(compute(device, gqa({rest})), tokens_of(uncached, cached, 130));
  }
}

DEVICE_TEST_CASE("a verified chain equals its decode steps", "[attention]") {
  Scenario verify = gqa({make_request(1, 131, 4)});
  Scenario steps = gqa({});
  for (int i = 0; i < 4; ++i) {
    steps.requests.push_back(make_request(1, 128 + i, 0));
    steps.requests.back().queries = {verify.requests[0].queries[i]};
  }
  const AttentionResult decoded = compute(device, steps);
  CHECK_SAME_BITS(compute(device, verify), decoded);
  verify.requests[0].parents = {-1, 0, 1, 2};
  for (const props::Route route : {props::Route::tails, props::Route::tree_mask}) {
    verify.route = route;
    CHECK_SAME_BITS(compute(device, verify), decoded);
  }
}

TEST_CASE("every split of a long decode gives the CPU's bits", "[attention][gpu]") {
  Scenario scenario = gqa({make_request(1, 32768, 1)});
  scenario.layer.kv_heads = 8;
  AttentionArgs args = make_call(scenario).args;
  const AttentionResult expected = attend_on(Device::cpu, args);
  for (const int splits : {1, 0, 5, 64}) {
    args.num_splits = splits;
    CHECK_SAME_BITS(attend_on(Device::cuda, args), expected);
  }
}

TEST_CASE("a replayed graph renews its lengths and its schedule", "[attention][gpu]") {
  AttentionArgs host = make_call(mla({make_request(1, 130, 1), make_request(2, 130, 1)})).args;
  host.cache_seqlens = ints({1, 1});
  const AttentionArgs args = upload(host);
  const AttentionResult result = allocate_result(args);
  const Tensor workspace = allocate_workspace(Device::cuda, workspace_bytes(args));
  const gpu::Graph graph([&](gpu::Stream stream) { attend(args, result, workspace, stream); });
  for (const Tensor& lengths : {ints({1, 1}), ints({130, 3}), ints({2, 70})}) {
    host.cache_seqlens = lengths;
    host.page_table.as<int32_t>()[0] = host.page_table.as<int32_t>()[lengths.as<int32_t>()[1] % 2 + 3];
    gpu::copy(host.cache_seqlens, args.cache_seqlens);
    gpu::copy(host.page_table, args.page_table);
    graph.replay();
    CHECK_SAME_BITS({gpu::download(result.out), gpu::download(result.lse)}, attend_on(Device::cpu, host));
  }
}

TEST_CASE("two streams at once keep their bits", "[attention][gpu]") {
  struct Lane {
    AttentionArgs host;
    AttentionArgs args = upload(host);
    AttentionResult result = allocate_result(args);
    Tensor workspace = allocate_workspace(Device::cuda, workspace_bytes(args));
    std::shared_ptr<CUstream_st> stream = gpu::make_stream();
  };
  const std::array lanes{Lane{make_call(gqa({make_request(1, 40000, 1)})).args},
                         Lane{make_call(gqa({make_request(2, 3000, 700)})).args},
                         Lane{make_call(mla({make_request(3, 9000, 1)})).args}};
  for (int round = 0; round < 50; ++round) {
    for (const Lane& lane : lanes) attend(lane.args, lane.result, lane.workspace, lane.stream.get());
  }
  for (const Lane& lane : lanes) {
    CHECK_SAME_BITS({gpu::download(lane.result.out), gpu::download(lane.result.lse)},
                    attend_on(Device::cpu, lane.host));
  }
}

DEVICE_TEST_CASE("pages past 2^31 and 2^32 elements are read", "[attention]") {
  const Tensor cache = props::untouched(device, DType::bf16, {116510, 64, 1, 576});
  for (const int keys : {1, 64}) {
    const AttentionArgs host = make_call(mla({make_request(keys, keys, 1)})).args;
    const int own_page = host.page_table.as<int32_t>()[0];
    const Tensor contents = host.k_cache.slice(0, own_page, own_page + 1);
    AttentionArgs args = device == Device::cuda ? upload(host) : host;
    args.k_cache = cache;
    args.v_cache = cache.slice(-1, 0, 512);
    const Tensor workspace = allocate_workspace(device, workspace_bytes(args));
    for (const int page : {116509, 58255, 1}) {
      props::write_into(cache.slice(0, page, page + 1), contents);
      args.page_table = to_device(device, ints({page}).reshape({1, 1}));
      const AttentionResult result = allocate_result(args);
      attend(args, result, workspace);
      CHECK_SAME_BITS({to_device(Device::cpu, result.out), to_device(Device::cpu, result.lse)},
                      attend_on(Device::cpu, host));
    }
  }
}

/// Subnormal and inexact in every step that could feel the floating-point environment.
AttentionArgs delicate_call() {
  Scenario scenario = mixed_scenario();
  scenario.layer = {.key_width = 72,
                    .group = 3,
                    .softcap = 3.3,
                    .temperature_len = 5,
                    .sinks = DType::f32,
                    .descales = 7,
                    .k_style = props::Style::mixed,
                    .v_style = props::Style::subnormal};
  scenario.requests.push_back(make_request(4, 2500, 2));
  return make_call(scenario).args;
}

TEST_CASE("a caller's rounding mode and flush-to-zero do not change the reference", "[attention]") {
  for (const bool default_scale : {true, false}) {
    AttentionArgs args = delicate_call();
    if (!default_scale) args.softmax_scale = 0.1, args.softcap = 0;
    const AttentionResult expected = attend_on(Device::cpu, args);
    for (const int mode : {FE_UPWARD, FE_DOWNWARD, FE_TOWARDZERO, FE_TONEAREST}) {
      std::fesetround(mode);
#if defined(__SSE__)
      _mm_setcsr(_mm_getcsr() | 0x8040);  // Flush results, and read subnormals as zero.
#endif
      const AttentionResult result = attend_on(Device::cpu, args);
      const int mode_after = std::fegetround();
      std::fesetenv(FE_DFL_ENV);
      CHECK_SAME_BITS(result, expected);
      CHECK(mode_after == mode);
    }
  }
}

TEST_CASE("every vector width gives the bits of the scalar reference", "[attention]") {
  const AttentionArgs args = delicate_call();
  const AttentionResult expected = allocate_result(args);
  reference::attend_scalar(describe(args, expected));
  reference::for_each_instruction_set([&](const char* name) {
    INFO(name);
    CHECK_SAME_BITS(attend_on(Device::cpu, args), expected);
  });
}

}  // namespace
}  // namespace lockstep::test
