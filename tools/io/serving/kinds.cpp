#include "tools/io/serving/kinds.h"

#include "backend/kv_cache.h"
#include "backend/merge.h"
#include "metadata/error.h"
#include "tools/io/attention/case.h"

namespace lockstep::io {
namespace {

Tensor gather(const Tensor& table, const std::vector<int64_t>& slots) {
  if (table.rank() != 3)
    refuse("slot_k or slot_v has shape {}; it must be [slots, heads, size]", to_string(table.shape));
  const Tensor rows = Tensor::zeros(table.dtype, {std::ssize(slots), table.shape[1], table.shape[2]});
  char* next = rows.as<char>();
  for (const int64_t slot : slots) {
    const Tensor row = table.slice(0, slot, slot + 1).clone();
    next = std::copy_n(row.as<char>(), row.bytes(), next);
  }
  return rows;
}

Tensors run_merge(CaseReader& reader, Device device) {
  const AttentionState merged = merge_on(device, {reader.required("v_a"), reader.required("s_a")},
                                         {reader.required("v_b"), reader.required("s_b")});
  return {{"v_merged", merged.output}, {"s_merged", merged.lse}};
}

Tensors run_store(CaseReader& reader, Device device) {
  const auto placed = [&](const char* name) { return to_device(device, reader.required(name).clone()); };
  const auto scale = [&](const char* name) {
    if (!reader.has_scalar(name)) return to_device(device, reader.tensor(name));
    return to_device(device,
                     Tensor::of<float>(DType::f32, {static_cast<float>(reader.real(name).value_or(1))}));
  };
  const bool latent = reader.has_tensor("k_rope");
  const Tensor k_cache = placed("k_cache");
  const StoreArgs args = latent ? mla_store(placed("loc"), placed("k"), placed("k_rope"), k_cache)
                                : StoreArgs{placed("loc"),     placed("k"),      placed("v"),     k_cache,
                                            placed("v_cache"), scale("k_scale"), scale("v_scale")};
  const ErrorFlag flag(device);
  store_kv(args, flag);
  flag.check();
  Tensors stored{{"k_stored", to_device(Device::cpu, k_cache)}};
  if (!latent) stored["v_stored"] = to_device(Device::cpu, args.v_cache);
  return stored;
}

using Route = std::function<void(Passes&, const AttentionArgs&, const AttentionResult&)>;

Tensors run_passes(const AttentionArgs& host, Device device, const Route& route) {
  const AttentionArgs args = device == Device::cuda ? upload(host) : host;
  const AttentionResult result = allocate_result(args);
  Passes passes(allocate_workspace(device, workspace_bytes(args)));
  route(passes, args, result);
  check_workspace(passes.workspace());
  return {{"out", to_device(Device::cpu, result.out)}, {"lse", to_device(Device::cpu, result.lse)}};
}

Tensors run_cascade(CaseReader& reader, Device device) {
  return run_passes(read_attention(reader), device,
                    [](Passes& passes, const AttentionArgs& args, const AttentionResult& result) {
                      passes.cascade(args, result);
                    });
}

Tensors run_chunked_prefix(CaseReader& reader, Device device) {
  const AttentionArgs fresh = read_attention(reader);
  const KeysAndValues by_slot{reader.required("slot_k"), reader.required("slot_v")};
  Fields batch{{"num_slots", std::min(by_slot.k.shape[0], by_slot.v.shape[0])}};
  for (const char* name : {"req_to_token", "req_pool_indices", "extend_prefix_lens"})
    batch[name] = reader.required(name);
  if (const auto capacity = reader.integer("max_chunk_capacity")) batch["max_chunk_capacity"] = *capacity;
  const PrefixChunks chunks(to_device(device, batch));
  return run_passes(fresh, device,
                    [&](Passes& passes, const AttentionArgs& args, const AttentionResult& result) {
                      chunks.attend(passes, args, {args.k_cache, args.v_cache}, expand_from(by_slot), result);
                    });
}

Locator locate_row(CaseReader& reader, const std::string& output) {
  return attention_locator(read_attention(reader), output);
}

const Registered<CaseKind> merge{{"merge", {"v_merged", "s_merged"}, run_merge}};
const Registered<CaseKind> store{{"store", {"k_stored", "v_stored"}, run_store}};
const Registered<CaseKind> cascade{{"cascade", {"out", "lse"}, run_cascade, locate_row}};
const Registered<CaseKind> chunked_prefix{{"chunked_prefix", {"out", "lse"}, run_chunked_prefix, locate_row}};

}  // namespace

PrefixChunks::Expand expand_from(const KeysAndValues& by_slot) {
  return [by_slot](const Tensor& slots) {
    const std::vector<int64_t> listed = index_values(to_device(Device::cpu, slots));
    return KeysAndValues{to_device(slots.device, gather(by_slot.k, listed)),
                         to_device(slots.device, gather(by_slot.v, listed))};
  };
}

}  // namespace lockstep::io
