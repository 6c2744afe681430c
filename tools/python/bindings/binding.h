// A file adds its functions to lockstep_attn._core by defining a Binding.
#pragma once

#include <nanobind/nanobind.h>

namespace lockstep::python {

namespace nb = nanobind;

/// As `const Binding kBinding([](nb::module_& module) { module.def(...); });`. Bindings run in no set order.
struct Binding {
  explicit Binding(void (*define)(nb::module_&));
};

}  // namespace lockstep::python
