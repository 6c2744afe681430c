// The gated delta rule on the CPU, on OpenMP's threads. Problems are in host memory and have no faults.
#pragma once

#include "metadata/gated_delta/args.h"

namespace lockstep::gated_delta::reference {

// Exact: these have the bits of the kernels.
void recurrent(const Problem& p);
void chunked(const Problem& p);
void recompute_w_u(const WuProblem& p);

/// The recurrence in float64, whatever the form. It shares no arithmetic with the rest. `o` and `final_state`
/// are float64, and rows of the pool that no sequence uses keep their values.
Result oracle(const Args& args);

}  // namespace lockstep::gated_delta::reference
