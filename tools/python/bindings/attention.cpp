#include "backend/attention.h"

#include "tools/python/bindings/attention_args.h"
#include "tools/python/bindings/scalars.h"

namespace lockstep::python {
namespace {

/// Returns out, or (out, lse).
nb::object attend_tensors(nb::handle q, const nb::dict& keywords, nb::object out, nb::handle want_lse) {
  const Call call(q, "q");
  const AttentionArgs args = attention_args_from(call, keywords);
  describe(args);
  const ResultLayout layout = result_layout(args);
  AttentionResult result{call.output(out, "out"), {}};
  if (!result.out) std::tie(out, result.out) = call.empty(layout.out_type, layout.out_shape);
  nb::object lse;
  if (!want_lse.is_none() && scalar_from<bool>(want_lse, "return_softmax_lse")) {
    std::tie(lse, result.lse) = call.empty(DType::f32, layout.lse_shape);
  }
  const Tensor workspace = call.on_gpu() ? call.workspace(workspace_bytes(args)) : Tensor{};
  call.run([&] { attend(args, result, workspace, call.stream()); });
  return result.lse ? nb::object(nb::make_tuple(out, lse)) : out;
}

const Binding kBinding([](nb::module_& module) {
  module.def("attend", attend_tensors, nb::arg().none(), nb::arg(), nb::arg().none(), nb::arg().none());
});

}  // namespace
}  // namespace lockstep::python
