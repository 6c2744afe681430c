// Attention on the GPU. backend/attention.h is the interface for users.
#pragma once

#include "gpu/runtime.h"
#include "metadata/attention/problem.h"

namespace lockstep::gpu::attention {

struct Hints {
  int64_t num_splits = 0;
  int64_t max_seqlen_q = 0;
  /// For timing trials only: any value but 0 changes the bits.
  int trial_segment = 0;
};

/// Enqueues the kernels.
void attend(const AttentionProblem& p, const Hints& hints, const Tensor& workspace, Stream stream);

/// Waits for the device, then returns and clears the workspace's record: a bit for each Fault met.
uint32_t take_faults(const Tensor& workspace);

}  // namespace lockstep::gpu::attention
