// Smaller attention calls, cut from a given one.
#pragma once

#include <functional>

#include "metadata/attention/args.h"

namespace lockstep::debug {

/// A call, and the result that someone gave for it, if any.
struct Specimen {
  AttentionArgs args;
  AttentionResult result;
};

using Fails = std::function<bool(const Specimen&)>;

/// Drops requests, heads and queries for as long as the specimen `fails`, and then unread pages. Every row
/// that is left keeps its keys, and so its result.
///
/// With `can_rerun`, `fails` computes a new result, and keys and options are dropped too.
Specimen cut_down(Specimen specimen, const Fails& fails, bool can_rerun);

}  // namespace lockstep::debug
