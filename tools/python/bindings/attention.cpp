#include "backend/attention.h"

#include "backend/merge.h"
#include "tools/python/bindings/attention_args.h"
#include "tools/python/bindings/cache.h"
#include "tools/python/bindings/result.h"

namespace lockstep::python {
namespace {

/// `appended` is None, or (k, v, cu_seqlens_k_new) with k and v as [tokens, heads, size].
nb::object attend_tensors(nb::handle q, const nb::tuple& names, const nb::tuple& values, nb::handle out,
                          nb::handle want_lse, nb::handle appended) {
  const Call call(q, "q");
  AttentionArgs args = attention_args_from(call, names, values);
  const int64_t wanted_bytes = workspace_bytes(args);  // This checks the arguments too.
  const Result result(call, result_layout(args), out, want_lse);
  const Tensor workspace = call.on_gpu() ? call.workspace(wanted_bytes) : Tensor{};
  if (!appended.is_none()) {
    const StoreArgs store = plan_append(call, nb::borrow<nb::tuple>(appended), args);
    const AttentionProblem problem = describe(args, result.views());  // A bad call must not change the cache.
    if (!call.on_gpu()) check_values(problem);
    if (store.loc) store_kv(store, call.error_flag(), call.stream());
  }
  call.run([&] { attend(args, result.views(), workspace, call.stream()); });
  return result.object();
}

nb::tuple merge_tensors(nb::handle v_a, nb::handle s_a, nb::handle v_b, nb::handle s_b, nb::object v_merged,
                        nb::object s_merged) {
  const Call call(v_a, "v_a");
  const AttentionState a{call.leader_rows(), call.tensor(s_a, "s_a")};
  const AttentionState b{call.rows(v_b, "v_b"), call.tensor(s_b, "s_b")};
  AttentionState merged{call.output(v_merged, "v_merged"), call.output(s_merged, "s_merged")};
  if (!merged.output) std::tie(v_merged, merged.output) = call.empty(a.output.dtype, a.output.shape);
  if (!merged.lse) std::tie(s_merged, merged.lse) = call.empty(DType::f32, a.lse.shape);
  call.run([&] { merge_states(a, b, merged, call.stream()); });
  return nb::make_tuple(v_merged, s_merged);
}

const Binding kBinding([](nb::module_& module) {
  const auto any = nb::arg().none();
  module.def("attend", attend_tensors, any, nb::arg(), nb::arg(), any, any, any);
  module.def("merge", merge_tensors, any, any, any, any, any, any);
});

}  // namespace
}  // namespace lockstep::python
