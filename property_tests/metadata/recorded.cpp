// The outputs that SGLang gave for some inputs of each transform. Both devices run the same rules, so for the
// transforms that take no whole batch, nothing else in the check would catch a fault in a rule.
#include <fmt/format.h>

#include <sstream>

#include "property_tests/property.h"
#include "tools/io/metadata/transform_case.h"

namespace lockstep::props {
namespace {

constexpr const char* kRecorded =
#include "sglang.jsonl.inc"
    ;

std::vector<std::string> shortest_first() {
  std::vector<std::string> lines;
  std::istringstream text(kRecorded);
  for (std::string line; std::getline(text, line);) lines.push_back(line);
  std::ranges::stable_sort(lines, {}, &std::string::size);
  return lines;
}

void recorded_outputs(Trial& trial) {
  for (const std::string& line : shortest_first()) {
    trial.note(fmt::format("the shortest case that fails, for `lockstep metadata`: {}", line));
    const std::vector<std::string> differences = io::TransformCase(line).run(trial.device()).differences;
    expect(differences.empty(), "{}", fmt::join(differences, "\n"));
  }
}

const Registered<Property> entry{{.name = "metadata/known-answers",
                                  .claim = "The transforms give the outputs that were recorded from SGLang",
                                  .body = recorded_outputs,
                                  .cost = INT32_MAX}};

}  // namespace
}  // namespace lockstep::props
