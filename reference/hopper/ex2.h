// ex2.approx.ftz.f32, bit for bit. It has no branches, so that a loop over it can be vectorised.
#pragma once

#include <array>
#include <cstdint>

#include "reference/formats.h"

namespace lockstep::hopper {

/// c0, c1 and c2 of a quadratic for each 64th of [0, 1).
extern const std::array<uint32_t, size_t{3} * 64> kEx2Table;

/// t * t / 2^19 for a 17-bit t, without the partial products below 2^19.
inline uint32_t truncated_square(uint32_t t) {
  const auto column = [t](int j) {
    return -((t >> j) & 1) & (((t & ((1U << j) - 1)) >> (18 - j)) + (1U << (2 * j - 19)));
  };
  return column(10) + column(11) + column(12) + column(13) + column(14) + column(15) + column(16);
}

[[gnu::always_inline]] inline float ex2(float x) {
  const auto magnitude = static_cast<int32_t>(bits_of(x) & 0x7fffffff);
  const int32_t negative = static_cast<int32_t>(bits_of(x)) >> 31;
  constexpr int32_t k126 = 0x42fc0000;
  constexpr int32_t k128 = 0x43000000;

  // |x| in fixed point. A negative x takes the one's complement, unless it is whole.
  const auto size = static_cast<int32_t>(float_of(lesser(magnitude, k128)) * 0x1p23F);
  const int32_t fixed = (size ^ negative) - ((size & 0x7fffff) == 0 ? negative : 0);
  const int32_t row = 3 * ((fixed >> 17) & 63);
  const uint32_t t = fixed & 0x1ffff;
  const uint32_t* table = kEx2Table.data();
  // (c0 * 8192 + 6114 + c1 * t + c2 * square) >> 15, in two shifts that stay within 32 bits.
  const uint32_t linear = table[row + 1] * (t >> 1);
  const uint32_t rest = 6114 + table[row + 1] * (t & 1) + table[row + 2] * truncated_square(t);
  const uint32_t fraction = (table[row] + ((linear + (rest >> 1)) >> 12)) >> 2;
  const uint32_t bits = (static_cast<uint32_t>((fixed >> 23) + 127) << 23) + fraction;

  const uint32_t in_range = magnitude <= (negative != 0 ? k126 : k128 - 1) ? ~0U : 0;
  const uint32_t beyond =
      magnitude > static_cast<int32_t>(kInfinityBits) ? kNanBits : kInfinityBits & ~negative;
  return float_of((bits & in_range) | (beyond & ~in_range));
}

}  // namespace lockstep::hopper
