#include <nanobind/stl/string_view.h>

#include "backend/graph_state.h"
#include "metadata/error.h"
#include "tools/python/bindings/fields.h"

namespace lockstep::python {
namespace {

void refuse_unknown(std::string_view op, const Fields& fields, const TransformLayout& layout) {
  for (const auto& [name, field] : fields) {
    const auto is_it = [&, &given = name](const char* known) {
      return given == known || (given.ends_with("_cpu") && given.substr(0, given.size() - 4) == known);
    };
    require(std::ranges::any_of(layout.fields, is_it) ||
                std::ranges::any_of(layout.outputs, is_it, &OutputLayout::name),
            "{} is not a field of {}", name, op);
  }
}

/// Returns every output that the batch has.
nb::dict transform(std::string_view op, const nb::dict& keywords) {
  const Call call = call_for(keywords);
  Fields fields = fields_from(call, keywords);
  const TransformLayout layout = transform_layout(op, fields);
  refuse_unknown(op, fields, layout);
  nb::dict outputs;
  for (const OutputLayout& output : layout.outputs) {
    if (tensor_field(fields, output.name)) {
      outputs[output.name] = keywords[output.name];
    } else if (output.present) {
      const auto [object, view] = call.empty(output.dtype, output.shape);
      if (call.on_gpu() && (output.fill == 0 || output.fill == -1)) {
        gpu::fill_bytes(view, output.fill, call.stream());
      } else {
        object.attr("fill_")(output.fill);
      }
      outputs[output.name] = object;
      fields[output.name] = view;
    }
  }
  run_transform(op, fields, call.error_flag(), call.stream());
  return outputs;
}

void transform_into(std::string_view op, const nb::dict& keywords) {
  const Call call = call_for(keywords);
  run_transform(op, fields_from(call, keywords), call.error_flag(), call.stream());
}

void define_graph_state(nb::module_& module) {
  nb::class_<GraphState>(module, "GraphState")
      .def("__init__",
           [](GraphState* self, std::string_view op, const nb::dict& config, nb::handle like) {
             const Call call(like, "the graph state");
             std::ignore = call.error_flag();
             new (self) GraphState(op, fields_from(call, config), call.leader().device);
           })
      .def("capture",
           [](const GraphState& self, int64_t bs, nb::handle like) {
             const Call call(like, "the graph state");
             nb::dict views;
             for (const auto& [name, view] : self.capture(bs)) {
               views[name.c_str()] = to_torch(std::get<Tensor>(view), call.ordinal());
             }
             return views;
           })
      .def("replay", [](GraphState& self, const nb::dict& batch, nb::handle like) {
        const Call call(like, "the graph state");
        self.replay(fields_from(call, batch), call.error_flag(), call.stream());
      });
}

const Binding kBinding([](nb::module_& module) {
  nb::list names;
  for (const std::string_view name : transform_names()) names.append(name);
  module.attr("transform_names") = nb::tuple(names);
  module.def("transform", transform);
  module.def("transform_into", transform_into);
  define_graph_state(module);
});

}  // namespace
}  // namespace lockstep::python
