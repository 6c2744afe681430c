// The outputs that a GPU gave for the built-in golden cases. They catch a fault that changes the kernels and
// the reference alike, which no comparison of the two can.
#include <fmt/format.h>

#include "property_tests/property.h"
#include "tools/io/golden.h"

namespace lockstep::props {
namespace {

constexpr std::string_view kManifest =
#include "golden_manifest.inc"
    ;

void known_answers(Trial& trial) {
  const io::Manifest manifest = io::parse_manifest(kManifest, "golden/manifest.json");
  std::vector<std::string> wrong;
  for (const io::GoldenSource& source : Registered<io::GoldenSource>::all()) {
    for (const auto& [name, inputs] : source.make()) {
      if (!manifest.contains(name) || io::reproduces(inputs, manifest.at(name), trial.device())) continue;
      if (wrong.empty())
        trial.on_failure([file = inputs](const std::string& path) { io::write_safetensors(path, file); });
      wrong.push_back(name);
    }
  }
  expect(wrong.empty(),
         "these cases no longer give their golden files: {}\n`lockstep golden diff golden` shows where they "
         "differ",
         fmt::join(wrong, ", "));
}

const bool registered = [] {
  if (kManifest.empty()) return false;  // Nothing has been recorded yet.
  const Registered<Property> entry{{.name = "golden/known-answers",
                                    .claim = "The built-in golden cases give the bits that a GPU recorded",
                                    .body = known_answers,
                                    .cost = INT32_MAX,
                                    .exclusive = true}};
  return true;
}();

}  // namespace
}  // namespace lockstep::props
