// Runs single instructions on the card, for comparison with their models. Arguments and results are host
// tensors.
#pragma once

#include "metadata/tensor.h"

namespace lockstep::gpu {

inline constexpr int kProbeTile = 64;

/// c + a b^T from wgmma, over the first `steps` * 16 columns. a and b are bf16 or fp16, c is fp32, and all
/// are [tiles, 64, 64].
Tensor probe_products(const Tensor& a, const Tensor& b, const Tensor& c, int steps);

/// The functions of reference/functions.h.
enum class ProbedFunction : uint8_t { ex2, log, tanh };

Tensor probe_function(ProbedFunction function, const Tensor& inputs);

}  // namespace lockstep::gpu
