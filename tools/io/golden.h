// A golden directory: cases with the outputs that a card gave, and a manifest that lists them.
#pragma once

#include "tools/io/case_kind.h"

namespace lockstep::io {

/// By file name, without the extension.
using Cases = std::map<std::string, TensorFile>;

/// Inputs for `golden record`. Each source registers itself from its own file:
///
///   const Registered<GoldenSource> entry{{"merge", merge_cases}};
struct GoldenSource {
  std::string name;
  Cases (*make)();
};

struct GoldenEntry {
  std::string name;
  std::string card;                      ///< That recorded it.
  std::vector<std::string> differences;  ///< Between the device's outputs and the recorded ones.
  bool recorded = false;
};

struct Listing {
  std::string card, checksum;
};

/// By case name.
using Manifest = std::map<std::string, Listing>;

/// `name` is for messages.
Manifest parse_manifest(std::string_view text, const std::string& name);

/// Whether the device gives a case the outputs of a listed file. It needs only the case's inputs.
bool reproduces(TensorFile inputs, const Listing& listing, Device device);

/// Computes every case of the directory. Refuses a directory that is missing, empty, incomplete or corrupt.
std::vector<GoldenEntry> diff_golden(const std::string& directory, Device device,
                                     const std::function<void()>& on_case);

/// Records the directory's own cases, and those of `cases` that it lacks.
///
/// A file of another arithmetic version is replaced. One that was recorded with the present arithmetic is
/// compared and kept. If one differs, nothing at all is written, and only the compared files are returned: a
/// new recording must not hide a difference.
std::vector<GoldenEntry> record_golden(const std::string& directory, Cases cases, Device device,
                                       const std::function<void()>& on_case);

}  // namespace lockstep::io
