// Pages whose offsets in the cache do not fit 32 bits.
#include "backend/attention.h"
#include "backend/device.h"
#include "metadata/transform/fields.h"
#include "property_tests/attention/draw/draw.h"
#include "property_tests/attention/execute.h"
#include "property_tests/harness/untouched.h"
#include "property_tests/same_bits.h"
#include "tools/io/attention/case.h"

namespace lockstep::props {
namespace {

int64_t page_bytes(const Tensor& cache) { return cache.bytes() / cache.shape[0]; }

/// Copies a cache to byte `offset` of `memory`, and gives a view of it with `skipped` more pages in front.
Tensor place(const Tensor& cache, const Tensor& memory, int64_t offset, int64_t skipped) {
  write_into(memory.slice(0, offset, offset + cache.bytes()), cache.clone());
  Extents shape = cache.shape;
  shape[0] += skipped;
  return Tensor::view(memory.as<char>() + offset - skipped * page_bytes(cache), cache.dtype, shape,
                      memory.device);
}

/// The call, with its pages moved to about byte `distance` of the wider cache.
AttentionResult attend_far(const AttentionArgs& host, Device device, int64_t distance) {
  const int64_t skipped = distance / std::max(page_bytes(host.k_cache), page_bytes(host.v_cache));
  const Tensor memory =
      untouched(device, DType::u8, {distance + host.k_cache.bytes() + host.v_cache.bytes()});
  std::vector<int64_t> pages = index_values(host.page_table);
  for (int64_t& page : pages) page += skipped;
  AttentionArgs args = host;
  args.page_table =
      Tensor::of(DType::i32, std::vector<int32_t>(pages.begin(), pages.end())).reshape(host.page_table.shape);
  if (device == Device::cuda) args = upload(args);
  args.k_cache = place(host.k_cache, memory, distance, skipped);
  args.v_cache = place(host.v_cache, memory, distance + host.k_cache.bytes(), skipped);
  const AttentionResult result = allocate_result(args);
  const Tensor workspace = allocate_workspace(device, workspace_bytes(args));
  attend(args, result, workspace);
  check_workspace(workspace);
  return {to_device(Device::cpu, result.out), to_device(Device::cpu, result.lse)};
}

void far_pages(Trial& trial) {
  static const Variants allowed =
      complete_variants({"bf16", "fp8", "h64", "h128", "h192", "h256", "mla", "mha", "gqa", "causal",
                         "window", "decode", "prefill", "paged", "odd-pages", "padded-head", "splits"});
  const Call call = make_call(draw_scenario(trial, allowed, 3'000'000));
  const int bits = trial.between("address bits", 31, 32);
  trial.note(fmt::format("{}; with its pages moved to byte 2^{}", to_string(call.scenario), bits));
  save_on_failure(trial, call);
  const AttentionResult near = attend_on(trial.device(), call.args);
  const AttentionResult far = attend_far(call.args, trial.device(), int64_t{1} << bits);
  expect_same_bits("out", far.out, near.out, io::attention_locator(call.args, "out"));
}

const Registered<Property> entry{{.name = "attention/far-pages",
                                  .claim = "The bits do not change when pages lie 2 or 4 GiB into the cache",
                                  .body = far_pages,
                                  .cost = 20,
                                  .exclusive = true}};

}  // namespace
}  // namespace lockstep::props
