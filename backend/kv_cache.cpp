#include "backend/kv_cache.h"

#include "backend/rows.h"
#include "metadata/error.h"
#include "metadata/tensor_checks.h"

namespace lockstep {
namespace {

/// Pages that lie evenly become one list of slots, which spares each row a division.
rows::Cache describe_cache(const Tensor& tensor, const char* name, Device device) {
  if (!tensor || tensor.rank() != 4) return {head_vectors(tensor, name, device), 1, tensor.shape[0]};
  Tensor first_slots = tensor;
  first_slots.shape = {tensor.shape[0], tensor.shape[2], tensor.shape[3]};
  first_slots.strides = {tensor.strides[0], tensor.strides[2], tensor.strides[3]};
  const int64_t page_size = tensor.shape[1];
  require_rows(tensor.shape[0] * page_size, "the number of slots");
  rows::Cache cache{head_vectors(first_slots, name, device), static_cast<int>(page_size),
                    tensor.shape[0] * page_size};
  cache.vectors.row_bytes = tensor.strides[1] * size_of(tensor.dtype);
  if (page_size > 1 && cache.vectors.outer_bytes == cache.vectors.row_bytes * page_size) {
    cache.vectors.outer_bytes = cache.vectors.row_bytes;
    cache.page_size = 1;
  }
  return cache;
}

rules::Input describe_list(const Tensor& list, const char* name, Device device) {
  require_device(list, name, device, "loc");
  return {index_list(list, name), name, list.shape[0]};
}

const float* describe_scale(const Tensor& scale, const char* name, Device device) {
  if (!scale) return nullptr;
  if (scale.dtype != DType::f32 || scale.elements() != 1 || scale.device != device) {
    refuse("{} is {} {} on {}; it must be one float32 on {}", name, name_of(scale.dtype),
           to_string(scale.shape), name_of(scale.device), name_of(device));
  }
  return scale.as<float>();
}

void require_fit(const Tensor& source, const Tensor& cache, const char* name, const StoreArgs& args) {
  const Extents shape{args.loc.shape[0], args.k_cache.shape[-2], cache.shape[-1]};
  if (source.shape != shape || cache.shape[-2] != shape[1]) {
    refuse("{0} has shape {1} and {0}_cache {2}; for loc and k_cache, {0} must be {3}", name,
           to_string(source.shape), to_string(cache.shape), to_string(shape));
  }
  require(source.dtype == args.k.dtype && cache.dtype == args.k_cache.dtype,
          "v and v_cache have types {} and {}; they must have those of k and k_cache", name_of(source.dtype),
          name_of(cache.dtype));
}

rows::Operation store_operation(const rows::StoredPart& k, const rows::StoredPart& v,
                                const rules::Input& slots, const rules::Input& mapping, int heads) {
  using enum DType;
  const DType from = k.source.dtype;
  const DType to = k.cache.vectors.dtype;
  if (from == to && (to == bf16 || to == f16)) return rows::Store<bf16, bf16>{k, v, slots, mapping, heads};
  if (from == e4m3 && to == e4m3) return rows::Store<e4m3, e4m3>{k, v, slots, mapping, heads};
  if (from == bf16 && to == e4m3) return rows::Store<bf16, e4m3>{k, v, slots, mapping, heads};
  if (from == f16 && to == e4m3) return rows::Store<f16, e4m3>{k, v, slots, mapping, heads};
  if (from == bf16 && to == f16) return rows::Store<bf16, f16>{k, v, slots, mapping, heads};
  if (from == f16 && to == bf16) return rows::Store<f16, bf16>{k, v, slots, mapping, heads};
  refuse(
      "k has type {} and k_cache {}; bfloat16 and float16 go into those or float8_e4m3fn, which goes only "
      "into itself",
      name_of(from), name_of(to));
}

rows::SlotBytes describe_slots(const PooledCache& pooled, Device device) {
  const rows::Cache cache = describe_cache(pooled.cache, "a cache", device);
  const Vectors& v = cache.vectors;
  const int64_t head_bytes = int64_t{v.width} * size_of(v.dtype);
  const int64_t heads = pooled.cache.shape[-2];
  if (cache.page_size != 1 || (heads > 1 && v.head_bytes != head_bytes)) {
    refuse("a cache has strides {}; its slots must be contiguous and evenly spaced",
           to_string(pooled.cache.strides));
  }
  require_rows(std::max(cache.slots, heads * head_bytes), "the number or size of a cache's slots");
  return {v.data, v.outer_bytes, static_cast<int>(cache.slots), static_cast<int>(heads * head_bytes),
          pooled.in_window_pool ? rules::Pool::window : rules::Pool::full};
}

rows::Move bind_move(rules::Binder& fields) {
  rows::Move move{rules::Requests::bind(fields)};
  move.requests.bind_mapping(fields);
  move.requests.real = fields.variable("raw_bs", move.requests.size, move.requests.size);
  move.seq_lens = fields.list("seq_lens", move.requests.size);
  if (fields.has("encoder_lens")) move.encoder_lens = fields.list("encoder_lens", move.requests.size);
  return move;
}

/// One launch serves many caches. On the CPU, all are checked before the first is written.
void run_move(rows::Move move, std::span<const PooledCache> caches, Device device, const ErrorFlag& flag,
              gpu::Stream stream) {
  const auto for_parts = [&](const auto& action) {
    for (size_t first = 0; first < caches.size(); first += move.cache_count) {
      move.cache_count = move.widest = 0;
      for (const PooledCache& cache :
           caches.subspan(first, std::min(caches.size() - first, move.caches.size()))) {
        const rows::SlotBytes& slots = move.caches.at(move.cache_count++) = describe_slots(cache, device);
        move.widest = std::max(move.widest, slots.bytes);
      }
      require_rows(move.rows(), "the number of copies");
      action();
    }
  };
  if (caches.size() > move.caches.size()) {
    for_parts([&] {
      if (device == Device::cpu) rows::check_on_host(move);
    });
  }
  for_parts([&] { run_rows(move, device, &flag, stream); });
}

}  // namespace

void store_kv(const StoreArgs& args, const ErrorFlag& flag, gpu::Stream stream) {
  require(args.loc.present, "loc is missing");
  const Device device = args.loc.device;
  const rules::Input slots = describe_list(args.loc, "loc", device);
  const rules::Input mapping = describe_list(args.mapping, "full_to_swa_index_mapping", device);
  const rows::StoredPart k{head_vectors(args.k, "k", device), describe_cache(args.k_cache, "k_cache", device),
                           describe_scale(args.k_scale, "k_scale", device)};
  const rows::StoredPart v{head_vectors(args.v, "v", device), describe_cache(args.v_cache, "v_cache", device),
                           describe_scale(args.v_scale, "v_scale", device)};
  require_fit(args.k, args.k_cache, "k", args);
  require_fit(args.v, args.v_cache, "v", args);
  require(v.cache.slots == k.cache.slots, "v_cache has {} slots, but k_cache has {}", v.cache.slots,
          k.cache.slots);
  require_rows(slots.rows * args.k.shape[1], "tokens x heads");
  run_rows(store_operation(k, v, slots, mapping, static_cast<int>(args.k.shape[1])), device, &flag, stream);
}

StoreArgs mla_store(const Tensor& loc, const Tensor& latent, const Tensor& rotary, const Tensor& cache) {
  for (const Tensor* tensor : {&latent, &rotary, &cache}) {
    require(tensor->present && tensor->rank() >= 3,
            "an MLA store needs k_nope, k_rope and the cache, each with a head axis");
  }
  const int64_t split = latent.shape[-1];
  require(split + rotary.shape[-1] == cache.shape[-1],
          "k_nope and k_rope have {} + {} columns, but the cache has {}", split, rotary.shape[-1],
          cache.shape[-1]);
  return {loc, latent, rotary, cache.slice(-1, 0, split), cache.slice(-1, split, cache.shape[-1])};
}

void copy_partial_pages(const Fields& batch, std::span<const PooledCache> caches, const ErrorFlag& flag,
                        gpu::Stream stream) {
  rules::Binder fields(batch);
  rows::Move move = bind_move(fields);
  move.branches = {fields.integer("speculative_eagle_topk", 1, rules::kMaxDraft),
                   fields.integer("speculative_num_steps", 1, rules::kMaxDraft),
                   fields.integer("page_size", 1, rules::kMaxPageSize)};
  if (move.branches.own_pages()) run_move(move, caches, fields.device(), flag, stream);
}

void move_accepted_paths(const Fields& batch, std::span<const PooledCache> caches, const ErrorFlag& flag,
                         gpu::Stream stream) {
  rules::Binder fields(batch);
  rows::Move move = bind_move(fields);
  move.nodes = fields.integer("speculative_num_draft_tokens", 1, rules::kMaxDraft);
  move.accepted = fields.matrix("accept_index", move.requests.size);
  run_move(move, caches, fields.device(), flag, stream);
}

}  // namespace lockstep
