// The outputs that a GPU gave for the built-in golden cases. They catch a fault that changes the kernels and
// the reference alike, which no comparison of the two can.
#include <fmt/format.h>

#include "property_tests/property.h"
#include "tools/io/golden.h"

namespace lockstep::props {
namespace {

constexpr std::string_view kManifest =
#include "manifest.json.inc"
    ;

int64_t bytes_of(const io::TensorFile& file) {
  int64_t bytes = 0;
  for (const auto& [name, tensor] : file.tensors) bytes += tensor ? tensor.bytes() : 0;
  return bytes;
}

/// A known answer cannot be shrunk, so the smallest case that fails stands for the others.
void known_answers(Trial& trial) {
  const io::Manifest manifest = io::parse_manifest(kManifest, "golden/manifest.json");
  io::Cases wrong;
  for (const io::GoldenSource& source : Registered<io::GoldenSource>::all()) {
    for (const auto& [name, inputs] : source.make()) {
      // A new case has no answer until `golden record` has run.
      if (manifest.contains(name) && !io::reproduces(inputs, manifest.at(name), trial.device()))
        wrong[name] = inputs;
    }
  }
  if (wrong.empty()) return;
  const auto& [name, smallest] =
      *std::ranges::min_element(wrong, {}, [](const auto& entry) { return bytes_of(entry.second); });
  trial.on_failure([file = smallest](const std::string& path) { io::write_safetensors(path, file); });
  expect(false,
         "{} of the built-in cases no longer give their golden files; the smallest is {}, with {} bytes of "
         "input\n`lockstep golden diff golden` gives the first element that differs in each",
         wrong.size(), name, bytes_of(smallest));
}

const Registered<Property> entry{{.name = "golden/known-answers",
                                  .claim = "The built-in golden cases give the bits that a GPU recorded",
                                  .body = known_answers,
                                  .cost = INT32_MAX,
                                  .exclusive = true}};

}  // namespace
}  // namespace lockstep::props
