#include <algorithm>
#include <bit>
#include <cmath>

#include "reference/formats.h"
#include "reference/hopper/model.h"

namespace lockstep::hopper {
namespace {

/// A subnormal value counts with its format's smallest normal exponent.
int exponent_of(float value, int min_exponent) {
  return std::max(static_cast<int>((bits_of(value) >> 23) & 0xff) - 127, min_exponent);
}

double power_of_two(int exponent) {
  return std::bit_cast<double>(static_cast<uint64_t>(exponent + 1023) << 52);
}

/// units * 2^exponent, truncated toward zero to an fp32 number with `fraction_bits`.
float truncate(int64_t units, int exponent, int fraction_bits) {
  auto magnitude = static_cast<uint64_t>(std::abs(units));
  const int width = static_cast<int>(std::bit_width(magnitude));
  const int dropped = std::clamp(std::max(width - 1, -126 - exponent) - fraction_bits, 0, 63);
  magnitude = magnitude >> dropped << dropped;
  if (magnitude == 0) return 0;
  const double value = static_cast<double>(magnitude) * power_of_two(exponent);
  const float result = value >= 0x1p128 ? float_of(kInfinityBits) : static_cast<float>(value);
  return units < 0 ? -result : result;
}

}  // namespace

float matrix_step(DType type, std::span<const float> a, std::span<const float> b, float c) {
  const int kept_bits = type == DType::e4m3 ? 13 : 25;
  const int min_exponent = format_of(type).min_exponent;

  // Products are exact in float64, so this sum is finite unless an operand is not.
  double plain = c;
  int largest = c != 0 ? exponent_of(c, -126) : -133;
  for (size_t i = 0; i < a.size(); ++i) {
    const double product = double{a[i]} * b[i];
    plain += product;
    if (product != 0)
      largest = std::max(largest, exponent_of(a[i], min_exponent) + exponent_of(b[i], min_exponent));
  }
  if (!std::isfinite(plain)) return std::isnan(plain) ? float_of(kNanBits) : static_cast<float>(plain);

  // Each term is truncated toward zero to a whole number of units.
  const double per_unit = power_of_two(kept_bits - largest);
  auto units = static_cast<int64_t>(c * per_unit);
  for (size_t i = 0; i < a.size(); ++i) units += static_cast<int64_t>(double{a[i]} * b[i] * per_unit);
  return truncate(units, largest - kept_bits, std::min(kept_bits, 23));
}

float matrix_chain(DType type, std::span<const float> a, std::span<const float> b, float c) {
  for (size_t i = 0; i < a.size(); i += kStepTerms) {
    const size_t terms = std::min<size_t>(kStepTerms, a.size() - i);
    c = matrix_step(type, a.subspan(i, terms), b.subspan(i, terms), c);
  }
  return c;
}

}  // namespace lockstep::hopper
