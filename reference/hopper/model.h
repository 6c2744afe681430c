// Hopper's matrix step and ex2.approx.ftz.f32, bit for bit.
#pragma once

#include <span>

#include "metadata/dtype.h"
#include "reference/hopper/ex2.h"

namespace lockstep::hopper {

/// The terms in one step on bf16 or fp16 operands.
inline constexpr int kStepTerms = 16;

/// c + a[0] * b[0] + ... as one wgmma or mma.sync step computes it. The operands are values of `type`:
/// at most 16 terms of bf16 or fp16, or 32 of e4m3. Missing terms are zeros.
float matrix_step(DType type, std::span<const float> a, std::span<const float> b, float c);

/// A chain of steps on bf16 or fp16 operands, in rising order.
float matrix_chain(DType type, std::span<const float> a, std::span<const float> b, float c);

}  // namespace lockstep::hopper
