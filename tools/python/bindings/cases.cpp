// Case files. The command's reader decides what the arguments mean, so Python and the command agree.
#include <nanobind/stl/map.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "tools/io/attention/case.h"
#include "tools/io/attention/compact.h"
#include "tools/python/bindings/attention_args.h"

namespace lockstep::python {
namespace {

/// Returns the names that are no arguments of attention, and were left out.
std::vector<std::string> save_case(const nb::bytes& path, const std::map<std::string, nb::object>& tensors,
                                   const std::map<std::string, std::string>& scalars) {
  io::TensorFile given{.metadata = scalars};
  for (const auto& [name, object] : tensors) {
    try {
      given.tensors[name] = tensor_from(object, name.c_str());
    } catch (const InputError& error) {
      given.unusable[name] = std::string(error.what()).substr(name.size() + 1);  // The reader adds the name.
    }
  }
  const nb::gil_scoped_release unlocked;
  io::CaseReader reader(given);
  io::TensorFile file = io::attention_case(io::compact(io::read_attention(reader)));
  file.tensors.merge(io::stored_outputs(reader));
  io::write_safetensors(path.c_str(), file);
  return reader.unused();
}

/// Returns the keywords and the stored outputs, in memory that is the caller's to change.
nb::tuple load_case(const nb::bytes& path) {
  io::TensorFile file = io::read_safetensors(path.c_str());
  for (auto& [name, tensor] : file.tensors) tensor = tensor.clone();
  io::CaseReader reader(file);
  const std::string& kind = io::kind_of(reader).name;
  require(kind == "attention", "{} is a case of kind {}, not attention", path.c_str(), kind);
  const nb::dict keywords = to_keywords(io::read_attention(reader));
  nb::dict outputs;
  for (const auto& [name, tensor] : io::stored_outputs(reader)) outputs[name.c_str()] = to_torch(tensor);
  return nb::make_tuple(keywords, outputs);
}

const Binding kBinding([](nb::module_& module) {
  module.def("save_case", save_case);
  module.def("load_case", load_case);
});

}  // namespace
}  // namespace lockstep::python
