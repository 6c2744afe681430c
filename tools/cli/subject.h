// Someone else's attention function, in another process.
#pragma once

#include "property_tests/attention/properties/invariances.h"
#include "tools/cli/command.h"

namespace lockstep::cli {

inline constexpr int64_t kNoSubject = -1;

Option subject_option(int64_t& descriptor);

/// Calls the function behind a connected socket.
///
/// For each call it writes a case file and sends the path as one line. The other side replaces that file with
/// one that holds `out`, and `lse` if it has one. It answers "ok", "unsupported WHY" or "error WHY" on a
/// line.
props::AttentionFunction subject_on(int64_t descriptor);

}  // namespace lockstep::cli
