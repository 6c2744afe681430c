// Cuts a cache down to what one call reads.
#pragma once

#include "metadata/attention/args.h"

namespace lockstep::io {

/// The slots, as page * page size + offset, that a checked problem may read. They rise.
std::vector<int64_t> slots_read(const AttentionProblem& p);

/// The same call, in the same form, on a cache without the pages that it does not read. Host tensors.
/// It keeps one key left of a window, so that `diff` can try a window that is off by one.
/// A dense or packed cache has no table, so it loses only what lies beyond the last slots read.
AttentionArgs compact(const AttentionArgs& args);

}  // namespace lockstep::io
