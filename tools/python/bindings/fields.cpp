#include "tools/python/bindings/fields.h"

#include "tools/python/bindings/scalars.h"

namespace lockstep::python {
namespace {

bool is_host_twin(std::string_view name) { return name.ends_with("_cpu"); }

Field field_from(const Call& call, nb::handle value, const char* name) {
  if (nb::isinstance(value, Torch::get().tensor_type)) {
    return is_host_twin(name) ? tensor_from(value, name) : call.tensor(value, name);
  }
  if (PyLong_CheckExact(value.ptr())) return scalar_from<int64_t>(value, name);
  if (PyBool_Check(value.ptr())) return int64_t{value.is(Py_True)};
  if (nb::isinstance<nb::str>(value)) return nb::str(value).c_str();
  if (nb::hasattr(value, "name")) return field_from(call, nb::getattr(value, "name"), name);
  if (nb::isinstance<nb::list>(value) || nb::isinstance<nb::tuple>(value)) {
    require(is_host_twin(name), "{} is a list; it must be a torch.Tensor", name);
    std::vector<int64_t> values;
    for (const nb::handle entry : value) values.push_back(scalar_from<int64_t>(entry, name));
    return index_tensor(values);
  }
  return scalar_from<int64_t>(value, name);
}

}  // namespace

Fields fields_from(const Call& call, const nb::dict& keywords) {
  Fields fields;
  for (const auto [key, value] : keywords) {
    const char* name = nb::borrow<nb::str>(key).c_str();
    if (!value.is_none()) fields.emplace(name, field_from(call, value, name));
  }
  return fields;
}

Call call_for(const nb::dict& keywords) {
  for (const auto [key, value] : keywords) {
    const char* name = nb::borrow<nb::str>(key).c_str();
    if (!is_host_twin(name) && nb::isinstance(value, Torch::get().tensor_type)) return {value, name};
  }
  refuse("no field is a torch.Tensor");
}

}  // namespace lockstep::python
