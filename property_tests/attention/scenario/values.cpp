#include "property_tests/attention/scenario/values.h"

#include <cmath>
#include <cstring>

#include "metadata/attention/problem.h"
#include "reference/formats.h"

namespace lockstep::props {
namespace {

constexpr int kWindows = 1 << 14;
constexpr int kPoolSize = kWindows + kMaxLatentSize;

struct Pool {
  Tensor values;
  float largest = 0;
};

float mixed_value(Rng& rng, DType type) {
  const Format format = format_of(type);
  const float sign = rng.below(2) == 0 ? 1.0F : -1.0F;
  const int exponent = static_cast<int>(rng.between(-12, 2));
  switch (rng.below(8)) {
    case 0:
      return sign * 0.0F;
    case 1:
      return sign * widen(type, rng.between(1, 1 << format.fraction_bits));
    case 2:
      return std::ldexp(sign, exponent);
    case 3:
      return std::ldexp(sign * (2 - std::ldexp(1.0F, -format.fraction_bits)), exponent);
    default:
      return std::ldexp(rng.normal(), exponent);
  }
}

float styled_value(Rng& rng, DType type, Style style, int index) {
  const float value = rng.normal();
  switch (style) {
    case Style::uneven:
      return std::ldexp(value, index < kWindows / 32 ? 4 : index / 1024 % 4 - 2);
    case Style::mixed:
      return mixed_value(rng, type);
    case Style::positive:
      return std::abs(value);
    case Style::negative:
      return -std::abs(value);
    case Style::huge:
      return std::ldexp(value, type == DType::bf16 ? 40 : -format_of(type).min_exponent * 6 / 7);
    case Style::small:
      return std::ldexp(value, format_of(type).min_exponent / 2 - 2);
    case Style::subnormal:
      return std::ldexp(value, format_of(type).min_exponent - 2);
    case Style::zero:
      return value * 0;
    default:
      return value;
  }
}

Pool make_pool(DType type, Style style) {
  Pool pool{Tensor::zeros(type, {kPoolSize})};
  Rng rng(static_cast<uint64_t>(style));
  for (int i = 0; i < kPoolSize; ++i) {
    store_float(type, pool.values.data, i, styled_value(rng, type, style, i));
    pool.largest = std::max(pool.largest, std::abs(load_float(type, pool.values.data, i)));
  }
  return pool;
}

const Pool& pool_of(DType type, Style style) {
  static const std::vector<Pool> pools = [] {
    std::vector<Pool> all;
    for (const DType each : {DType::bf16, DType::f16, DType::e4m3}) {
      for (int s = 0; s < kStyles; ++s) all.push_back(make_pool(each, static_cast<Style>(s)));
    }
    return all;
  }();
  return pools.at(static_cast<int>(type) * kStyles + static_cast<int>(style));
}

}  // namespace

const char* name_of(Style style) {
  constexpr std::array<const char*, kStyles> kNames{"normal", "uneven", "mixed",     "positive", "negative",
                                                    "huge",   "small",  "subnormal", "zero"};
  return kNames.at(static_cast<int>(style));
}

void write_vector(void* target, DType type, int width, Style style, uint64_t key) {
  const size_t size = size_of(type);
  std::memcpy(target, pool_of(type, style).values.as<char>() + key % kWindows * size, width * size);
}

float largest_value(DType type, Style style) { return pool_of(type, style).largest; }

Tensor filled(DType type, const Extents& shape, Filler filler) {
  Tensor tensor = Tensor::zeros(type, shape);
  if (filler == Filler::nan) std::memset(tensor.data, 0xff, tensor.bytes());
  if (filler == Filler::infinity) {
    const uint32_t infinity = format_of(type).overflow;
    if (type == DType::e4m3) {
      std::fill_n(tensor.as<uint8_t>(), tensor.elements(), infinity - 1);
    } else {
      std::fill_n(tensor.as<uint16_t>(), tensor.elements(), infinity);
    }
  }
  return tensor;
}

}  // namespace lockstep::props
