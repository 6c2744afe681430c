// Conversions between fp32 and the narrow formats, for host and device.
#pragma once

#include <cstdint>
#include <cstring>

#include "metadata/dtype.h"

namespace lockstep {

LOCKSTEP_HD uint32_t bits_of(float value) {
  uint32_t bits = 0;
  memcpy(&bits, &value, sizeof bits);
  return bits;
}

LOCKSTEP_HD float float_of(uint32_t bits) {
  float value = 0;
  memcpy(&value, &bits, sizeof value);
  return value;
}

inline constexpr uint32_t kNanBits = 0x7fffffff;
inline constexpr uint32_t kInfinityBits = 0x7f800000;

/// The layout of bf16, fp16 or e4m3.
struct Format {
  int fraction_bits;
  int min_exponent;  ///< Of a normal number.
  uint32_t sign_bit;
  uint32_t overflow;  ///< The first magnitude that is not finite: infinity, or NaN in e4m3.
};

LOCKSTEP_HD constexpr Format format_of(DType type) {
  if (type == DType::bf16) return {7, -126, 0x8000, 0x7f80};
  if (type == DType::f16) return {10, -14, 0x8000, 0x7c00};
  return {3, -6, 0x80, 0x7f};
}

/// The value of a bf16, fp16 or e4m3 bit pattern. Exact.
LOCKSTEP_HD float widen(DType type, uint32_t bits) {
  if (type == DType::bf16) return float_of(bits << 16);
  const Format f = format_of(type);
  const uint32_t sign = (bits & f.sign_bit) != 0 ? 0x80000000U : 0;
  const uint32_t magnitude = bits & (f.sign_bit - 1);
  if (magnitude >= f.overflow) {
    return float_of(magnitude == f.sign_bit - 1 || magnitude > f.overflow ? kNanBits : sign | kInfinityBits);
  }
  if (magnitude >> f.fraction_bits == 0) {
    const float unit = float_of(static_cast<uint32_t>(127 + f.min_exponent - f.fraction_bits) << 23);
    return float_of(sign | bits_of(static_cast<float>(magnitude) * unit));
  }
  return float_of(
      sign | ((magnitude << (23 - f.fraction_bits)) + (static_cast<uint32_t>(126 + f.min_exponent) << 23)));
}

/// Rounds to nearest, ties to even. Too large a value becomes infinite, or NaN in e4m3, as in PyTorch.
LOCKSTEP_HD uint32_t narrow(DType type, float value) {
  const Format f = format_of(type);
  const uint32_t magnitude = bits_of(value) & 0x7fffffff;
  if (magnitude > kInfinityBits) return f.sign_bit - 1;
  const uint32_t sign = bits_of(value) >> 31 != 0 ? f.sign_bit : 0;
  const int field = greater(static_cast<int>(magnitude >> 23), 1);
  const int above_min = field - 127 - f.min_exponent;
  // Rebias a normal result. A subnormal one keeps its bare significand and drops more bits.
  const uint32_t scaled = magnitude - (static_cast<uint32_t>(field - 1 - greater(above_min, 0)) << 23);
  const int dropped = lesser(23 - f.fraction_bits - lesser(above_min, 0), 26);
  const uint32_t rounded = (scaled + (1U << (dropped - 1)) - 1 + ((scaled >> dropped) & 1)) >> dropped;
  return sign | lesser(rounded, f.overflow);
}

LOCKSTEP_HD float round_to(DType type, float value) { return widen(type, narrow(type, value)); }

/// Element `i` of an array of fp32, bf16, fp16 or e4m3.
LOCKSTEP_HD float load_float(DType type, const void* data, int64_t i) {
  if (type == DType::f32) return static_cast<const float*>(data)[i];
  if (type == DType::e4m3) return widen(type, static_cast<const uint8_t*>(data)[i]);
  return widen(type, static_cast<const uint16_t*>(data)[i]);
}

LOCKSTEP_HD void store_float(DType type, void* data, int64_t i, float value) {
  if (type == DType::f32) {
    static_cast<float*>(data)[i] = value;
  } else if (type == DType::e4m3) {
    static_cast<uint8_t*>(data)[i] = static_cast<uint8_t>(narrow(type, value));
  } else {
    static_cast<uint16_t*>(data)[i] = static_cast<uint16_t>(narrow(type, value));
  }
}

}  // namespace lockstep
