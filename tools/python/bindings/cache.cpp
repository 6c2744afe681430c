#include "tools/python/bindings/cache.h"

#include <nanobind/stl/pair.h>
#include <nanobind/stl/vector.h>

#include "backend/transforms.h"
#include "metadata/error.h"
#include "tools/python/bindings/fields.h"

namespace lockstep::python {
namespace {

/// Values that are converted on their way into the cache are divided by what attention multiplies them by.
Tensor store_scale(const Tensor& descale, const char* name, bool converts) {
  if (!descale || !converts) return {};
  for (int axis = 0; axis < descale.rank(); ++axis) {
    require(descale.shape[axis] == 1 || descale.strides[axis] == 0,
            "{} has several values; then k and v must already have the cache's type", name);
  }
  return Tensor::view(descale.data, descale.dtype, {1}, descale.device);
}

void store(nb::handle loc, nb::handle k, nb::handle v, nb::handle k_cache, nb::handle v_cache,
           nb::handle k_scale, nb::handle v_scale) {
  const Call call(k_cache, "k_cache");
  const StoreArgs args{call.tensor(loc, "loc"),
                       call.rows(k, "k"),
                       call.rows(v, "v"),
                       call.leader(),
                       call.tensor(v_cache, "v_cache"),
                       call.tensor(k_scale, "k_scale"),
                       call.tensor(v_scale, "v_scale")};
  store_kv(args, call.error_flag(), call.stream());
}

template <auto Move>
void move_slots(const nb::dict& batch, const std::vector<std::pair<nb::object, bool>>& caches) {
  const Call call = call_for(batch);
  std::vector<PooledCache> pooled;
  pooled.reserve(caches.size());
  for (const auto& [cache, in_window_pool] : caches)
    pooled.push_back({call.tensor(cache, "caches"), in_window_pool});
  Move(fields_from(call, batch), pooled, call.error_flag(), call.stream());
}

const Binding kBinding([](nb::module_& module) {
  const auto any = nb::arg().none();
  module.def("store_kv", store, any, any, any, any, any, any, any);
  module.def("copy_partial_pages", move_slots<copy_partial_pages>);
  module.def("move_accepted_paths", move_slots<move_accepted_paths>);
});

}  // namespace

StoreArgs plan_append(const Call& call, const nb::tuple& appended, AttentionArgs& args) {
  StoreArgs store{.k = call.rows(appended[0], "k"),
                  .v = call.rows(appended[1], "v"),
                  .k_cache = args.k_cache,
                  .v_cache = args.v_cache};
  require(args.cache_seqlens.present, "cache_seqlens is missing; k and v are written after that many keys");
  store.k_scale = store_scale(args.k_descale, "k_descale", store.k.dtype != args.k_cache.dtype);
  store.v_scale = store_scale(args.v_descale, "v_descale", store.v.dtype != args.v_cache.dtype);

  const int64_t tokens = store.k.shape[0];
  const int64_t batch = args.cache_seqlens.shape[0];
  if (batch == 0) return {};
  const Tensor lists = call.scratch(DType::i64, {tokens + batch});
  // A kernel that meets a bad length writes neither list, and then nothing may be stored or read.
  if (call.on_gpu()) gpu::fill_bytes(lists, -1, call.stream());
  store.loc = lists.slice(0, 0, tokens);
  const Tensor lengths = lists.slice(0, tokens, tokens + batch);
  run_transform("append_slots",
                {{"cache_seqlens", args.cache_seqlens},
                 {"page_table", args.page_table},
                 {"cache_batch_idx", args.cache_batch_idx},
                 {"cu_seqlens_k_new", call.tensor(appended[2], "cu_seqlens_k_new")},
                 {"page_size", args.k_cache.rank() == 4 ? args.k_cache.shape[1] : 1},
                 {"num_tokens", tokens},
                 {"loc", store.loc},
                 {"new_seqlens", lengths}},
                call.error_flag(), call.stream());
  args.cache_seqlens = lengths;
  return store;
}

}  // namespace lockstep::python
