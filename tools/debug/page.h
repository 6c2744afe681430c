// The report of `diff` as one HTML page, with no script and nothing to fetch.
#pragma once

#include "tools/debug/verdict.h"
#include "tools/io/report.h"

namespace lockstep::debug {

/// With the case's arguments, the page also shows requests and the mask.
std::string diff_page(const io::Report& report, const Verdict& verdict,
                      const std::optional<AttentionArgs>& args);

}  // namespace lockstep::debug
