#include "backend/gated_delta/gated_delta.h"

#include "tools/python/bindings/call.h"
#include "tools/python/bindings/scalars.h"

namespace lockstep::python {
namespace {

using namespace gated_delta;

/// A call's keywords. One that is missing counts as None.
class Keywords {
 public:
  explicit Keywords(const nb::dict& keywords) : keywords_(keywords), call_(object("v"), "v") {}

  [[nodiscard]] nb::handle object(const char* name) const {
    PyObject* found = PyDict_GetItemString(keywords_.ptr(), name);
    return found != nullptr ? found : Py_None;
  }

  [[nodiscard]] bool flag(const char* name) const {
    const nb::handle value = object(name);
    return !value.is_none() && scalar_from<bool>(value, name);
  }

  /// A tensor of vectors that the kernels cannot read in place is copied, unless it is to be written.
  Tensor input(const char* name, bool written = false) {
    const nb::handle value = object(name);
    Tensor tensor = call_.tensor(value, name);
    if (written || tensor.rank() < call_.leader().rank() || has_usable_vectors(tensor)) return tensor;
    const nb::object format = Torch::get().module.attr("contiguous_format");
    return call_.tensor(kept_.emplace_back(value.attr("clone")(nb::arg("memory_format") = format)), name);
  }

  /// Sets `view`, and returns its owner.
  nb::object output(DType dtype, const Extents& shape, Tensor& view) const {
    nb::object owner;
    std::tie(owner, view) = call_.empty(dtype, shape);
    return owner;
  }

  /// Other Python threads run meanwhile, because even a GPU call waits for its check.
  template <class Work>
  void run(int64_t workspace_bytes, const Work& work) {
    Launch launch{{}, call_.stream(), flag("defer_errors") ? Reporting::deferred : Reporting::at_once};
    if (call_.on_gpu()) kept_.push_back(output(DType::u8, {workspace_bytes}, launch.workspace));
    const nb::gil_scoped_release unlocked;
    work(launch);
  }

 private:
  const nb::dict& keywords_;
  Call call_;
  std::vector<nb::object> kept_;
};

/// Returns (o, final_state, h), with None for what was not asked for.
nb::tuple run_rule(bool chunked, const nb::dict& dictionary) {
  Keywords keywords(dictionary);
  const bool in_place =
      !keywords.object("initial_state_indices").is_none() || keywords.flag("inplace_final_state");
  Args args{chunked ? Form::chunked : Form::recurrent};
  for (const auto& [name, member] : kTensors) {
    args.*member = keywords.input(name, in_place && member == &Args::initial_state);
  }
  for (const auto& [name, member] : kFlags) args.*member = keywords.flag(name);
  if (const nb::handle scale = keywords.object("scale"); !scale.is_none()) {
    args.scale = scalar_from<double>(scale, "scale");
  }
  const Problem p = describe(args);
  require(!in_place || args.initial_state, "inplace_final_state is set, but initial_state is missing");

  Result result{.final_state = in_place ? args.initial_state : Tensor{}};
  const nb::object o = keywords.output(args.v.dtype, args.v.shape, result.o);
  nb::object final_state = nb::none();
  if (keywords.flag("output_final_state")) {
    final_state = in_place ? nb::borrow(keywords.object("initial_state"))
                           : keywords.output(DType::f32, state_shape(args, p.state_rows), result.final_state);
  }
  const nb::object h = keywords.flag("return_intermediate_states")
                           ? keywords.output(args.v.dtype, state_shape(args, p.batch.slots()), result.h)
                           : nb::none();
  keywords.run(workspace_bytes(args), [&](const Launch& launch) { run(args, result, launch); });
  return nb::make_tuple(o, final_state, h);
}

nb::tuple recompute_w_u(const nb::dict& dictionary) {
  Keywords keywords(dictionary);
  WuArgs args;
  for (const auto& [name, member] : kWuTensors) args.*member = keywords.input(name);
  describe(args);
  WuResult result;
  const nb::object w = keywords.output(args.v.dtype, w_shape(args), result.w);
  const nb::object u = keywords.output(args.v.dtype, args.v.shape, result.u);
  keywords.run(kWuWorkspaceBytes, [&](const Launch& launch) { recompute_w_u_fwd(args, result, launch); });
  return nb::make_tuple(w, u);
}

const Binding kBinding([](nb::module_& module) {
  module.def("gated_delta", run_rule);
  module.def("recompute_w_u", recompute_w_u);
  module.def("check_gated_delta", check_deferred);
});

}  // namespace
}  // namespace lockstep::python
