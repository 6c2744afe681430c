// The kinds of case file that `run`, `golden` and `diff` work on. Each registers itself from its own file:
//
//   const Registered<CaseKind> entry{{"merge", {"out", "lse"}, run_merge}};
//
// A file names its kind under "kind" in its metadata. The default is "attention".
#pragma once

#include "tools/io/case_reader.h"
#include "tools/io/compare.h"
#include "tools/registry.h"

namespace lockstep::io {

/// Rises when a file could be misread by an earlier release. Files of every earlier version still open.
inline constexpr int kFormatVersion = 1;

struct CaseKind {
  std::string name;
  /// Every name that `run` may return. A golden file stores them beside the inputs, so no input has one.
  std::vector<std::string> outputs;
  /// Checks the case, computes it on the device, and returns host tensors.
  Tensors (*run)(CaseReader& reader, Device device);
  /// Optional: names the elements of an output, for a case that `run` accepts.
  Locator (*locator)(CaseReader& reader, const std::string& output) = nullptr;
};

/// An empty case that states its kind and format version.
TensorFile new_case(const std::string& kind);

/// Refuses an unknown kind, and a later format version.
const CaseKind& kind_of(CaseReader& reader);

/// The outputs that a case holds: those of a golden file, or of a captured call.
Tensors stored_outputs(CaseReader& reader);

/// One line for each of `actual` whose bits differ from the tensor of its name in `expected`.
std::vector<std::string> differences(CaseReader& reader, const Tensors& actual, const Tensors& expected,
                                     bool has_inputs = true);

}  // namespace lockstep::io
