// The serving backend. lockstep_attn.serving keeps its tensors alive, and passes req_to_token for the device.
#include "backend/attention.h"
#include "backend/serving/backend.h"
#include "tools/python/bindings/fields.h"
#include "tools/python/bindings/result.h"

namespace lockstep::python {
namespace {

LayerKind kind_from(nb::handle object) {
  const nb::str text(object);
  const std::string_view name = text.c_str();
  if (name == "causal") return LayerKind::causal;
  if (name == "encoder_only") return LayerKind::encoder_only;
  require(name == "cross", "kind is '{}'; it must be 'causal', 'encoder_only' or 'cross'", name);
  return LayerKind::cross;
}

/// From the named tuple lockstep_attn.serving.Layer, in its order.
Layer layer_from(const Call& call, const nb::tuple& fields) {
  Layer layer;
  layer.k_cache = call.tensor(fields[0], "k_cache");
  layer.v_cache = call.tensor(fields[1], "v_cache");
  layer.kind = kind_from(fields[2]);
  layer.sliding_window_size = scalar_from<int64_t>(fields[3], "sliding_window_size");
  layer.attention_chunk_size = scalar_from<int64_t>(fields[4], "attention_chunk_size");
  if (!fields[5].is_none()) layer.scaling = scalar_from<double>(fields[5], "scaling");
  layer.logit_cap = scalar_from<double>(fields[6], "logit_cap");
  layer.xai_temperature_len = scalar_from<int64_t>(fields[7], "xai_temperature_len");
  layer.sinks = call.tensor(fields[8], "sinks");
  layer.latent_size = scalar_from<int64_t>(fields[9], "latent_size");
  layer.in_window_pool = scalar_from<bool>(fields[10], "in_window_pool");
  layer.k_scale = call.tensor(fields[11], "k_scale");
  layer.v_scale = call.tensor(fields[12], "v_scale");
  return layer;
}

nb::object forward(Backend& backend, const nb::tuple& layer_fields, nb::handle q, nb::handle k, nb::handle v,
                   nb::handle q_rope, nb::handle k_rope, nb::handle out_cache_loc, int64_t step,
                   nb::handle out, nb::handle want_lse) {
  const Call call(q, "q");
  const Layer layer = layer_from(call, layer_fields);
  LayerCall tensors{.q = call.leader_rows(),
                    .k = call.rows(k, "k"),
                    .v = call.rows(v, "v"),
                    .q_rope = call.rows(q_rope, "q_rope"),
                    .k_rope = call.rows(k_rope, "k_rope"),
                    .step = step,
                    .out_cache_loc = call.tensor(out_cache_loc, "out_cache_loc")};
  if (tensors.q.rank() != 3)
    refuse("q has shape {}; it must be [tokens, heads, size]", to_string(tensors.q.shape));
  require(layer.latent_size > 0 || layer.v_cache.rank() > 0,
          "v_cache is missing, and latent_size is not given");
  AttentionArgs shapes{.q = tensors.q};
  shapes.v_cache.shape = {layer.latent_size > 0 ? layer.latent_size : layer.v_cache.shape[-1]};
  const Result result(call, result_layout(shapes), out, want_lse);
  tensors.result = result.views();
  call.run([&] { backend.forward(layer, tensors, call.stream()); });
  return result.object();
}

/// A method that takes fields, then `Extra`.
template <class... Extra, class Method>
auto with_fields(Method method) {
  return [method](Backend& backend, nb::handle table, const nb::dict& fields, Extra... extra) {
    const Call call(table, "req_to_token");
    if constexpr (sizeof...(Extra) == 0) {
      (backend.*method)(fields_from(call, fields), call.stream());
    } else {
      (backend.*method)(fields_from(call, fields), extra...);
    }
  };
}

void construct(Backend* self, nb::handle table, const nb::dict& config, nb::handle workspace) {
  const Call call(table, "req_to_token");
  std::ignore = call.error_flag();  // For stores and moves in the first graph.
  new (self) Backend(fields_from(call, config), call.tensor(workspace, "workspace"));
}

const Binding kBinding([](nb::module_& module) {
  const auto any = nb::arg().none();
  module.def("max_workspace_bytes", max_workspace_bytes);
  nb::class_<Backend>(module, "Backend")
      .def("__init__", construct, any, nb::arg(), any)
      .def("prepare", with_fields(&Backend::prepare))
      .def("init_graph_state", with_fields<int64_t>(&Backend::init_graph_state))
      .def("capture", with_fields<int64_t>(&Backend::capture))
      .def("replay", with_fields(&Backend::replay))
      .def("forward", forward, nb::arg(), any, any, any, any, any, any, nb::arg(), any, any)
      .def("check", [](const Backend& backend, nb::handle table) {
        const Call call(table, "req_to_token");
        backend.check();
      });
});

}  // namespace
}  // namespace lockstep::python
