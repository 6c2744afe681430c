// The decode kernel plans while the kernel before it still runs, and may yet write its lengths and pages.
#include <cstring>

#include "backend/attention.h"
#include "backend/device.h"
#include "tests/attention/examples.h"
#include "tests/support/test.h"

namespace lockstep::test {
namespace {

constexpr int kCarriedKeys = 4096;

/// A slow call whose output is the bytes of `indices`: the mean of equal values, which are bf16 subnormals.
AttentionArgs carrier_of(const Tensor& indices) {
  const int64_t heads = ceil_div<int64_t>(indices.bytes(), 256);
  const Tensor value = Tensor::zeros(DType::bf16, {1, 1, heads, 128});
  std::memcpy(value.data, indices.data, indices.bytes());
  return {.q = gpu::zeros(DType::bf16, {1, 1, heads, 128}),
          .k_cache = gpu::zeros(DType::bf16, {1, 1, heads, 128}),
          .v_cache = gpu::upload(value),
          .page_table = gpu::zeros(DType::i32, {1, kCarriedKeys}),
          .cache_seqlens = gpu::upload(ints({kCarriedKeys}))};
}

TEST_CASE("a decode uses the lengths and pages that the call before it writes", "[attention][gpu]") {
  const auto member =
      GENERATE(&AttentionArgs::cache_seqlens, &AttentionArgs::cu_seqlens_q, &AttentionArgs::page_table);
  const int stale_byte = GENERATE(0, 0xff, -1);
  props::Scenario scenario{.layer = {.key_width = 128, .value_width = 128, .group = 4},
                           .requests = {props::make_request(1, 3000, 1), props::make_request(2, 200, 1)},
                           .layout = {.page_size = GENERATE(1, 64)}};
  if (GENERATE(false, true)) scenario.layer = {.latent = true, .value_width = 512, .group = 16};
  CAPTURE(stale_byte, scenario.layout.page_size, scenario.layer.latent);
  const AttentionArgs host = make_call(scenario).args;
  const Tensor& indices = host.*member;
  const AttentionArgs carrier = carrier_of(indices);
  const AttentionResult carried = allocate_result(carrier);

  AttentionArgs args = upload(host);
  args.max_seqlen_q = 1;
  args.*member = Tensor::view(carried.out.data, DType::i32, indices.shape, Device::cuda);
  if (stale_byte >= 0) {
    gpu::fill_bytes(carried.out, stale_byte);
  } else {  // Valid, and wrong.
    const Tensor halved = gpu::download(gpu::upload(indices));
    for (int64_t i = 0; i < halved.elements(); ++i) halved.as<int>()[i] /= 2;
    gpu::copy(halved, args.*member);
  }

  const AttentionResult result = allocate_result(args);
  const Tensor workspace = allocate_workspace(Device::cuda, max_workspace_bytes());
  const gpu::Graph graph([&](gpu::Stream stream) {
    attend(carrier, carried, workspace, stream);
    attend(args, result, workspace, stream);
  });
  gpu::synchronize();
  graph.replay();
  CHECK_NOTHROW(check_workspace(workspace));
  CHECK_SAME_BITS({gpu::download(result.out), gpu::download(result.lse)}, attend_on(Device::cpu, host));
}

}  // namespace
}  // namespace lockstep::test
