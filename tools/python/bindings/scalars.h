// Python scalars, with refusals that name the argument.
#pragma once

#include <type_traits>

#include "metadata/error.h"
#include "tools/python/bindings/binding.h"

namespace lockstep::python {

/// T is bool, double or int64_t. NumPy's scalars count, and so do 0 and 1 as a bool.
template <class T>
T scalar_from(nb::handle object, const char* name) {
  if constexpr (std::is_same_v<T, bool>) {
    if (object.is(Py_True) || object.is(Py_False)) return object.is(Py_True);
    double value = 0;
    if (nb::try_cast(object, value) && (value == 0 || value == 1)) return value == 1;
    refuse("{} is {}; it must be True or False", name, nb::repr(object).c_str());
  } else {
    T value{};
    if (!nb::isinstance<nb::str>(object) && nb::try_cast(object, value)) return value;
    refuse("{} is {}; it must be {}", name, nb::repr(object).c_str(),
           std::is_integral_v<T> ? "an integer" : "a number");
  }
}

}  // namespace lockstep::python
