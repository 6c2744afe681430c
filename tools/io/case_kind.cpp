#include "tools/io/case_kind.h"

namespace lockstep::io {

TensorFile new_case(const std::string& kind) {
  return {.metadata = {{"kind", kind}, {"format_version", std::to_string(kFormatVersion)}}};
}

const CaseKind& kind_of(CaseReader& reader) {
  const int64_t version = reader.integer("format_version").value_or(1);
  require(version >= 1 && version <= kFormatVersion, "format_version is {}; this release reads 1 to {}",
          version, kFormatVersion);
  const CaseKind& kind = Registered<CaseKind>::named(reader.text("kind").value_or("attention"), "case kind");
  for (const std::string& output : kind.outputs) reader.accept(output);
  for (const char* note : {"format", "source", "card", "arithmetic_version", "checksum"}) reader.accept(note);
  return kind;
}

Tensors stored_outputs(CaseReader& reader) {
  Tensors outputs;
  for (const std::string& name : kind_of(reader).outputs) {
    if (const Tensor tensor = reader.tensor(name)) outputs[name] = tensor;
  }
  return outputs;
}

std::vector<std::string> differences(CaseReader& reader, const Tensors& actual, const Tensors& expected,
                                     bool has_inputs) {
  const CaseKind& kind = kind_of(reader);
  std::vector<std::string> lines;
  for (const std::string& name : kind.outputs) {
    if (!actual.contains(name) || !expected.contains(name)) continue;
    if (const auto difference = compare_bits(name, actual.at(name), expected.at(name))) {
      const Locator locate = has_inputs && kind.locator != nullptr ? kind.locator(reader, name) : Locator{};
      lines.push_back(fmt::format("{}: {}", name, to_string(*difference, locate)));
    }
  }
  return lines;
}

}  // namespace lockstep::io
