// merge_state_v2 on either device, with the same bits.
#pragma once

#include "gpu/runtime.h"

namespace lockstep {

struct AttentionState {
  Tensor output;  ///< [tokens, heads, size]: fp32, fp16 or bf16.
  Tensor lse;  ///< [tokens, heads]: fp32, natural log. Any strides will do, so attention's may be transposed.
};

/// Attention over the keys of both states. An infinite LSE marks an empty side, whose output is never read;
/// two empty sides give output 0 and LSE -inf. `merged` may be `a` or `b`. On the GPU it only enqueues a
/// kernel.
void merge_states(const AttentionState& a, const AttentionState& b, const AttentionState& merged,
                  gpu::Stream stream = nullptr);

/// Takes host states, computes on `device`, and returns a host state.
AttentionState merge_on(Device device, const AttentionState& a, const AttentionState& b);

}  // namespace lockstep
