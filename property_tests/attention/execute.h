// Runs a call on a device.
#pragma once

#include "property_tests/attention/scenario/call.h"
#include "property_tests/trial.h"

namespace lockstep::props {

/// A call's host results. They start as a marker, with more of it around them, so that a missed or a stray
/// write shows.
struct Outputs {
  AttentionResult result;
  Tensor memory;  ///< Holds both.
};

Outputs blank_outputs(const Call& call);

Outputs execute(const Call& call, Device device);

/// Captures a graph of `first` on the GPU and replays it. Then it replays that graph on the contents of
/// `call`, which has the same shapes. No other thread may use the GPU meanwhile.
Outputs replay_after(const Call& first, const Call& call);

/// Writes the call and its result as a case file.
void save_case(const std::string& path, const Call& call, const AttentionResult& result);

/// Makes them the case file of a failure.
void save_on_failure(Trial& trial, const Call& call, const AttentionResult& result = {});

}  // namespace lockstep::props
