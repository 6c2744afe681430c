// Hopper's matrix step and ex2.approx.ftz.f32, bit for bit.
#pragma once

#include <array>
#include <cstdint>
#include <span>

#include "metadata/dtype.h"

namespace lockstep::hopper {

/// The terms in one step on bf16 or fp16 operands.
inline constexpr int kStepTerms = 16;

/// c + a[0] * b[0] + ... as one wgmma or mma.sync step computes it. The operands are values of `type`:
/// at most 16 terms of bf16 or fp16, or 32 of e4m3. Missing terms are zeros.
float matrix_step(DType type, std::span<const float> a, std::span<const float> b, float c);

/// A chain of steps on bf16 or fp16 operands, in rising order.
float matrix_chain(DType type, std::span<const float> a, std::span<const float> b, float c);

float ex2(float x);

struct Ex2Row {
  int32_t c0, c1, c2;
};

/// ex2's quadratic for each 64th of [0, 1).
extern const std::array<Ex2Row, 64> kEx2Table;

}  // namespace lockstep::hopper
