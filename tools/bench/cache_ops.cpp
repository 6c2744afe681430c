// Times the stores, moves and merges.
#include "backend/device.h"
#include "backend/kv_cache.h"
#include "backend/merge.h"
#include "backend/transforms.h"
#include "property_tests/metadata/batches.h"
#include "tools/bench/suite.h"

namespace lockstep::bench {
namespace {

using Call = std::function<void(const ErrorFlag&, gpu::Stream)>;

constexpr int64_t kHeads = 8, kHeadSize = 128;

/// `make` gives a call on fresh tensors, which reads and writes `bytes` in all.
std::vector<io::Cell> time_call(const char* name, int64_t tokens, int64_t bytes, Device device,
                                const std::function<Call()>& make) {
  constexpr int kMostCopies = 8;

  const ErrorFlag flag(device);
  std::vector<Call> calls(device == Device::cuda ? std::min(copies_for(bytes), kMostCopies) : 1);
  std::ranges::generate(calls, make);
  const double time = device == Device::cuda
                          ? graph_microseconds(static_cast<int>(calls.size()),
                                               [&](int i, gpu::Stream stream) { calls[i](flag, stream); })
                          : host_microseconds([&] { calls[0](flag, nullptr); });
  flag.check();
  return {name, tokens, time, static_cast<double>(bytes) / time / 1e3};
}

std::vector<io::Cell> time_store(const char* name, int64_t tokens, DType stored, Device device) {
  props::Rng rng(1);
  std::vector<int64_t> slots(tokens);
  std::ranges::generate(slots, [next = 0]() mutable { return next++; });
  rng.shuffle(slots);
  const Tensor values = normal_tensor(rng, DType::bf16, {tokens, kHeads, kHeadSize});
  return time_call(name, tokens, 2 * values.elements() * (2 + size_of(stored)), device, [&]() -> Call {
    const Tensor scale = to_device(device, Tensor::of<float>(DType::f32, {0.3F}));
    const StoreArgs args{to_device(device, index_tensor(slots)),
                         to_device(device, values),
                         to_device(device, values),
                         zeros_on(device, stored, values.shape),
                         zeros_on(device, stored, values.shape),
                         scale,
                         scale};
    return [args](const ErrorFlag& flag, gpu::Stream stream) { store_kv(args, flag, stream); };
  });
}

std::vector<io::Cell> time_merge(int64_t tokens, Device device) {
  props::Rng rng(1);
  const Tensor values = normal_tensor(rng, DType::bf16, {tokens, 4 * kHeads, kHeadSize});
  const Tensor lse = normal_tensor(rng, DType::f32, {tokens, 4 * kHeads});
  return time_call("merge, bf16", tokens, 3 * (values.bytes() + lse.bytes()), device, [&]() -> Call {
    const auto state = [&] {
      return AttentionState{to_device(device, values.clone()), to_device(device, lse.clone())};
    };
    return [a = state(), b = state(), merged = state()](const ErrorFlag&, gpu::Stream stream) {
      merge_states(a, b, merged, stream);
    };
  });
}

/// K and V of 8 layers. Each request copies half a page to 3 branches, or moves 3 accepted tokens.
std::vector<io::Cell> time_move(bool accepts, int requests, Device device) {
  constexpr int64_t kCaches = 16;
  constexpr props::serving::Model kModel{
      .page_size = 16, .context = 160, .topk = 4, .steps = 3, .draft_tokens = 8};
  props::Rng rng(1);
  Fields batch = make_batch(
      kModel, {{"DECODE", true}, std::vector(requests, props::serving::RequestPlan{24})}, requests, rng);
  std::vector<int64_t> accepted;
  for (int64_t root = 0; root < int64_t{requests} * kModel.draft_tokens; root += kModel.draft_tokens) {
    accepted.insert(accepted.end(), {root, root + 2, root + 5, root + 7});
  }
  batch["accept_index"] = index_tensor(accepted).reshape({requests, 4});
  batch = to_device(device, batch);
  const int64_t tokens = int64_t{requests} * (accepts ? 3 : 24);
  std::vector<PooledCache> caches(kCaches);
  for (PooledCache& pooled : caches)
    pooled.cache = zeros_on(device, DType::bf16, {pool_slots(kModel, requests), kHeads, kHeadSize});
  return time_call(accepts ? "move accepted paths" : "copy partial pages", tokens,
                   4 * tokens * kCaches * kHeads * kHeadSize, device, [&]() -> Call {
                     return [&](const ErrorFlag& flag, gpu::Stream stream) {
                       (accepts ? move_accepted_paths : copy_partial_pages)(batch, caches, flag, stream);
                     };
                   });
}

std::vector<io::Table> time_cache_ops(Device device) {
  io::Table table{"cache", {"op", "tokens", "us", "GB/s"}};
  for (const int64_t tokens : {64, 8192}) {
    table.rows.push_back(time_store("store, bf16", tokens, DType::bf16, device));
    table.rows.push_back(time_store("store, bf16 to fp8", tokens, DType::e4m3, device));
    table.rows.push_back(time_merge(tokens, device));
  }
  for (const int requests : {4, 128}) {
    for (const bool accepts : {false, true}) table.rows.push_back(time_move(accepts, requests, device));
  }
  return {table};
}

const Registered<Suite> entry{
    {"cache", "KV stores and moves, and merge_state_v2", Needs::any_device, time_cache_ops}};

}  // namespace
}  // namespace lockstep::bench
