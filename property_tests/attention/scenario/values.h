// The numbers in q, k and v. A vector is a window on a fixed pool, so that making one costs only a copy.
#pragma once

#include "property_tests/random.h"

namespace lockstep::props {

/// Names a key or a query, and so fixes its vectors.
using Token = uint64_t;

/// A slot that no query sees.
inline constexpr Token kUnused = 0;
/// A key of NaNs.
inline constexpr Token kNotFinite = 1;

inline uint64_t mix(uint64_t seed, uint64_t index) { return Rng(Rng(seed).next() + index).next(); }

enum class Style : uint8_t {
  normal,
  uneven,  ///< Some vectors are far longer than others, so the maximum keeps moving.
  mixed,   ///< Elements of many sizes, with zeros of both signs, subnormals and full significands.
  positive,
  negative,
  huge,
  small,  ///< In bf16, two of these give a subnormal product.
  subnormal,
  zero
};
inline constexpr int kStyles = 9;

const char* name_of(Style style);

/// What lies wherever no query may look.
enum class Filler : uint8_t { zero, nan, infinity };

/// Writes the `width` elements that `key` selects.
void write_vector(void* target, DType type, int width, Style style, uint64_t key);

/// No element of the style is larger.
float largest_value(DType type, Style style);

/// A contiguous host tensor of the filler. e4m3 has no infinity, and takes its largest value instead.
Tensor filled(DType type, const Extents& shape, Filler filler);

}  // namespace lockstep::props
