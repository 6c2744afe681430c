#include <vector>

#include "gpu/runtime.h"
#include "metadata/error.h"
#include "tools/python/bindings/binding.h"

namespace lockstep::python {
namespace {

std::vector<void (*)(nb::module_&)>& definitions() {
  static std::vector<void (*)(nb::module_&)> all;
  return all;
}

void define_module(nb::module_& module) {
  const nb::exception<InputError> input_error(module, "InputError", PyExc_ValueError);
  const nb::exception<DeviceError> device_error(module, "DeviceError", PyExc_RuntimeError);
  module.attr("version") = LOCKSTEP_VERSION;
  module.def("gpu_unusable_reason", [] { return gpu::unusable_reason().c_str(); });
  for (const auto define : definitions()) define(module);
}

}  // namespace

Binding::Binding(void (*define)(nb::module_&)) { definitions().push_back(define); }

}  // namespace lockstep::python

NB_MODULE(_core, module) { lockstep::python::define_module(module); }
