#include "tools/io/compare.h"

#include <bit>
#include <cstring>

#include "metadata/error.h"
#include "reference/formats.h"

namespace lockstep::io {
namespace {

uint64_t bits_at(const Tensor& packed, int64_t i) {
  uint64_t bits = 0;
  std::memcpy(&bits, packed.as<char>() + i * size_of(packed.dtype), size_of(packed.dtype));
  return bits;
}

/// An element's place among all bit patterns of its type, in the order of their values.
uint64_t rank_of(DType type, uint64_t bits) {
  const uint64_t sign = uint64_t{1} << (8 * size_of(type) - 1);
  if (type == DType::u8) return bits;
  return is_index(type) || (bits & sign) == 0 ? bits ^ sign : ~bits & (sign - 1);
}

std::string element_text(const Tensor& packed, int64_t i) {
  const uint64_t bits = bits_at(packed, i);
  if (packed.dtype == DType::i32) return std::to_string(static_cast<int32_t>(bits));
  if (packed.dtype == DType::i64 || packed.dtype == DType::u8)
    return std::to_string(static_cast<int64_t>(bits));
  const double value =
      packed.dtype == DType::f64 ? std::bit_cast<double>(bits) : load_float(packed.dtype, packed.data, i);
  return fmt::format("{:.9g} (0x{:0{}x})", value, bits, 2 * size_of(packed.dtype));
}

uint64_t ulps_at(const Tensor& a, const Tensor& b, int64_t i) {
  const uint64_t x = rank_of(a.dtype, bits_at(a, i));
  const uint64_t y = rank_of(a.dtype, bits_at(b, i));
  return std::max(x, y) - std::min(x, y);
}

Mismatch mismatch_at(const Tensor& actual, const Tensor& expected, int64_t i) {
  Mismatch mismatch{actual.shape, element_text(actual, i), element_text(expected, i),
                    ulps_at(actual, expected, i)};
  for (int axis = actual.rank() - 1; axis >= 0; --axis) {
    mismatch.index[axis] = i % actual.shape[axis];
    i /= actual.shape[axis];
  }
  return mismatch;
}

}  // namespace

std::optional<Difference> compare_bits(const std::string& name, const Tensor& actual,
                                       const Tensor& expected) {
  if (actual.dtype != expected.dtype || actual.shape != expected.shape) {
    refuse("{} is {} {} on one side and {} {} on the other", name, name_of(actual.dtype),
           to_string(actual.shape), name_of(expected.dtype), to_string(expected.shape));
  }
  const Tensor a = actual.is_contiguous() ? actual : actual.clone();
  const Tensor b = expected.is_contiguous() ? expected : expected.clone();
  const int64_t total = a.elements();
  if (total == 0 || std::memcmp(a.data, b.data, a.bytes()) == 0) return std::nullopt;
  int64_t count = 0;
  int64_t first = 0;
  int64_t worst = 0;
  uint64_t most = 0;
  for (int64_t i = 0; i < total; ++i) {
    const uint64_t ulps = ulps_at(a, b, i);
    if (ulps != 0 && count++ == 0) first = i;
    if (ulps > most) most = ulps, worst = i;
  }
  return Difference{count, total, mismatch_at(a, b, first), mismatch_at(a, b, worst)};
}

std::string to_string(const Difference& difference, const Locator& locate) {
  const auto text = [&](const Mismatch& m) {
    return fmt::format("{}: {} against {}, {} ULPs", locate ? locate(m.index) : to_string(m.index), m.actual,
                       m.expected, m.ulps);
  };
  const bool one = difference.worst.index == difference.first.index;
  return fmt::format("{} of {} differ; first at {}{}", difference.count, difference.total,
                     text(difference.first), one ? "" : "; worst at " + text(difference.worst));
}

}  // namespace lockstep::io
