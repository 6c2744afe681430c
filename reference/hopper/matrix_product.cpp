// A panel of the right operand is [depth][32] floats and [depth][16] words. Word j holds the 16-bit exponents
// of columns j and j + 16, so that one 16-bit addition and maximum serve two vectors of any width.
#include "reference/hopper/matrix_product.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "reference/formats.h"
#include "reference/hopper/model.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "reference/hopper/matrix_product.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace lockstep::hopper::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

constexpr int kHalf = kPanel / 2;
using Floats = hn::CappedTag<float, kHalf>;
using Ints = hn::RebindToSigned<Floats>;
using Words = hn::RebindToUnsigned<Floats>;
using VF = hn::Vec<Floats>;
using VI = hn::Vec<Ints>;
constexpr Floats df;
constexpr Ints di;
constexpr Words du;

// An operand's exponent has fp32's bias, so a product's has twice that. The two marks outweigh any partner.
constexpr int kBias = 2 * 127;
constexpr int kZeroMark = -1000;
constexpr int kNonFiniteMark = 4000;
/// While a step's largest exponent is within this of 0, every product that counts is exact in fp32.
constexpr int kSafeExponent = 100;

int lanes() { return static_cast<int>(hn::Lanes(df)); }

HWY_INLINE VI field_of(VF value) {
  return hn::And(hn::ShiftRight<23>(hn::BitCast(di, value)), hn::Set(di, 0xff));
}

#if HWY_TARGET == HWY_SCALAR

/// This target's steps read no exponents.
HWY_INLINE void store_exponents(VF /*low*/, VF /*high*/, int /*least*/, uint32_t* /*to*/) {}

#else

/// `least` is the field of the operand type's smallest normal number. The upper half of a value says all.
HWY_INLINE void store_exponents(VF low, VF high, int least, uint32_t* to) {
  const hn::Repartition<int16_t, Floats> dh;
  const auto halves = hn::Or(hn::ShiftRight<16>(hn::BitCast(du, low)),
                             hn::And(hn::BitCast(du, high), hn::Set(du, 0xffff0000)));
  const auto magnitude = hn::And(hn::BitCast(dh, halves), hn::Set(dh, 0x7fff));
  const auto field = hn::ShiftRight<7>(magnitude);
  const auto finite = hn::IfThenElse(hn::Eq(magnitude, hn::Zero(dh)), hn::Set(dh, kZeroMark),
                                     hn::Max(field, hn::Set(dh, least)));
  hn::StoreU(
      hn::BitCast(du, hn::IfThenElse(hn::Eq(field, hn::Set(dh, 0xff)), hn::Set(dh, kNonFiniteMark), finite)),
      du, to);
}

#endif

int least_field(DType type) { return format_of(type).min_exponent + 127; }

/// widen() for the low bits of each lane.
HWY_INLINE VF widen_lanes(DType stored, VI bits) {
  if (stored == DType::bf16) return hn::BitCast(df, hn::ShiftLeft<16>(bits));
  const Format f = format_of(stored);
  const VI magnitude = hn::And(bits, hn::Set(di, static_cast<int>(f.sign_bit - 1)));
  const VI shifted = hn::ShiftLeftSame(magnitude, 23 - f.fraction_bits);
  const VF normal = hn::BitCast(df, hn::Add(shifted, hn::Set(di, (126 + f.min_exponent) << 23)));
  const VF subnormal = hn::Mul(hn::ConvertTo(df, magnitude), hn::Set(df, widen(stored, 1)));
  const auto below = [&](uint32_t limit) HWY_ATTR {
    return hn::RebindMask(df, hn::Lt(magnitude, hn::Set(di, static_cast<int>(limit))));
  };
  const VF value =
      hn::IfThenElse(below(f.overflow), hn::IfThenElse(below(1U << f.fraction_bits), subnormal, normal),
                     hn::BitCast(df, hn::Or(shifted, hn::Set(di, kInfinityBits))));
  return hn::CopySignToAbs(value, hn::BitCast(df, hn::ShiftLeftSame(bits, 32 - 8 * size_of(stored))));
}

/// Holds an operand's pointers by value, or every vector store would make the compiler load them again.
struct PanelWriter {
  float* values;
  uint32_t* exponents;
  int depth, columns, least;

  explicit PanelWriter(RightOperand& b)
      : values(b.values.data()),
        exponents(b.exponents.data()),
        depth(b.depth),
        columns(b.columns),
        least(least_field(b.type)) {}

  /// Stores columns j and j + 16, and those in the lanes after them, of row k of the panel at column `first`.
  HWY_INLINE void store(int first, int k, int j, VF low, VF high) const {
    const int64_t row = int64_t{first} / kPanel * depth + k;
    hn::StoreU(low, df, values + row * kPanel + j);
    hn::StoreU(high, df, values + row * kPanel + kHalf + j);
    store_exponents(low, high, least, exponents + row * kHalf + j);
  }
};

template <class Element>
HWY_INLINE void pack_rows_of(RightOperand& b, DType stored, std::span<const char* const> vectors, int width) {
  const hn::Rebind<Element, Floats> de;
  const PanelWriter to(b);
  for (int k = 0; k < to.depth; ++k) {
    const char* vector = k < std::ssize(vectors) ? vectors[k] : nullptr;
    for (int first = 0; first < to.columns; first += kPanel) {
      const int count = vector != nullptr ? std::min(kPanel, width - first) : 0;
      const auto* elements = reinterpret_cast<const Element*>(vector) + (count > 0 ? first : 0);
      std::array<Element, kPanel> padded;
      if (count < kPanel) {
        std::fill(std::copy_n(elements, count, padded.begin()), padded.end(), 0);
        elements = padded.data();
      }
      for (int j = 0; j < kHalf; j += lanes()) {
        to.store(first, k, j, widen_lanes(stored, hn::PromoteTo(di, hn::LoadU(de, elements + j))),
                 widen_lanes(stored, hn::PromoteTo(di, hn::LoadU(de, elements + kHalf + j))));
      }
    }
  }
}

void pack_rows(RightOperand& b, DType stored, std::span<const char* const> vectors, int width) {
  if (stored == DType::e4m3) return pack_rows_of<uint8_t>(b, DType::e4m3, vectors, width);
  if (stored == DType::f16) return pack_rows_of<uint16_t>(b, DType::f16, vectors, width);
  pack_rows_of<uint16_t>(b, DType::bf16, vectors, width);
}

/// Word w of vector j goes to words[w * kPanel + j], for four vectors of `count` words.
HWY_INLINE void transpose_four(const std::array<const char*, 4> from, int count, int32_t* words) {
  int64_t w = 0;
#if HWY_TARGET != HWY_SCALAR
  const hn::FixedTag<uint8_t, 16> bytes;
  const hn::FixedTag<int32_t, 4> d;
  const hn::FixedTag<int64_t, 2> pairs;
  const bool all_present = std::ranges::count(from, nullptr) == 0;
  for (; all_present && w + 4 <= count; w += 4) {
    const auto load = [&](int j) HWY_ATTR {
      return hn::BitCast(d, hn::LoadU(bytes, reinterpret_cast<const uint8_t*>(from[j]) + 4 * w));
    };
    const auto store = [&](int row, auto front, auto back) HWY_ATTR {
      const auto x = hn::BitCast(pairs, front), y = hn::BitCast(pairs, back);
      hn::StoreU(hn::BitCast(d, hn::InterleaveLower(pairs, x, y)), d, words + (w + row) * kPanel);
      hn::StoreU(hn::BitCast(d, hn::InterleaveUpper(pairs, x, y)), d, words + (w + row + 1) * kPanel);
    };
    const auto v0 = load(0), v1 = load(1), v2 = load(2), v3 = load(3);
    store(0, hn::InterleaveLower(d, v0, v1), hn::InterleaveLower(d, v2, v3));
    store(2, hn::InterleaveUpper(d, v0, v1), hn::InterleaveUpper(d, v2, v3));
  }
#endif
  for (; w < count; ++w) {
    for (int j = 0; j < 4; ++j) {
      words[w * kPanel + j] = 0;
      if (from[j] != nullptr) std::memcpy(&words[w * kPanel + j], from[j] + 4 * w, 4);
    }
  }
}

/// Transposes whole 32-bit words, then takes each word apart.
template <DType kStored>
void pack_columns_of(RightOperand& b, std::span<const char* const> vectors, int width) {
  constexpr int kPerWord = 4 / size_of(kStored);
  const PanelWriter to(b);
  b.transposed.resize(std::max<size_t>(b.transposed.size(), to.depth / kPerWord * kPanel));
  int32_t* words = b.transposed.data();
  std::fill(words + width / kPerWord * kPanel, words + to.depth / kPerWord * kPanel, 0);
  for (int first = 0; first < to.columns; first += kPanel) {
    for (int j = 0; j < kPanel; j += 4) {
      std::array<const char*, 4> four{};
      for (int i = 0; i < 4 && first + j + i < std::ssize(vectors); ++i) four[i] = vectors[first + j + i];
      transpose_four(four, width / kPerWord, words + j);
    }
    for (int k = 0; k < to.depth; k += kPerWord) {
      const int32_t* row = words + k / kPerWord * kPanel;
      for (int j = 0; j < kHalf; j += lanes()) {
        const VI low = hn::LoadU(di, row + j), high = hn::LoadU(di, row + kHalf + j);
        for (int part = 0; part < kPerWord; ++part) {
          const int shift = part * 32 / kPerWord;
          to.store(first, k + part, j, widen_lanes(kStored, hn::ShiftRightSame(low, shift)),
                   widen_lanes(kStored, hn::ShiftRightSame(high, shift)));
        }
      }
    }
  }
}

void pack_columns(RightOperand& b, DType stored, std::span<const char* const> vectors, int width) {
  if (stored == DType::e4m3) return pack_columns_of<DType::e4m3>(b, vectors, width);
  if (stored == DType::f16) return pack_columns_of<DType::f16>(b, vectors, width);
  pack_columns_of<DType::bf16>(b, vectors, width);
}

void mark_row(LeftOperand& a, int row) {
  const float* values = &a.values[int64_t{row} * a.depth];
  uint32_t* exponents = &a.exponents[int64_t{row} * a.depth];
  for (int k = 0, depth = a.depth, least = least_field(a.type); k < depth; k += lanes()) {
    const VF value = hn::LoadU(df, values + k);
    store_exponents(value, value, least, exponents + k);
  }
}

/// One step for a vector of columns, from the scalar model.
HWY_NOINLINE void scalar_step(DType type, const float* a, const float* b, float* c) {
  for (int lane = 0; lane < lanes(); ++lane) {
    std::array<float, kStepTerms> column;
    for (int k = 0; k < kStepTerms; ++k) column[k] = b[k * kPanel + lane];
    c[lane] = matrix_step(type, {a, kStepTerms}, column, c[lane]);
  }
}

#if HWY_TARGET == HWY_SCALAR

void step(DType type, const float* a, const uint32_t* /*a_exponents*/, const float* b,
          const uint32_t* /*b_exponents*/, float* c) {
  scalar_step(type, a, b, c);
  scalar_step(type, a, b + kHalf, c + kHalf);
}

#else

/// Highway's ConvertTo also saturates, which here would double the work.
HWY_INLINE VI truncate_in_range(VF value) {
#if HWY_TARGET == HWY_AVX2
  return VI{_mm256_cvttps_epi32(value.raw)};
#elif HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3
  return VI{_mm512_maskz_cvttps_epi32(0xffff, value.raw)};
#else
  return hn::ConvertTo(di, value);
#endif
}

HWY_INLINE VF power_of_two(VI biased_exponent) { return hn::BitCast(df, hn::ShiftLeft<23>(biased_exponent)); }

/// One step for a vector of columns, given the largest exponent among each column's products.
HWY_INLINE void add_products(DType type, const float* a, const float* b, VI of_products, float* c) {
  const VF old = hn::LoadU(df, c);
  VI largest = hn::Max(of_products, hn::Add(field_of(old), hn::Set(di, 127)));
  const auto unsafe = hn::Gt(hn::Abs(hn::Sub(largest, hn::Set(di, kBias))), hn::Set(di, kSafeExponent));
  if (HWY_UNLIKELY(!hn::AllFalse(di, unsafe))) {
    const auto all_zero =
        hn::And(hn::Lt(of_products, hn::Zero(di)), hn::RebindMask(di, hn::Eq(old, hn::Zero(df))));
    if (!hn::AllFalse(di, hn::AndNot(all_zero, unsafe))) return scalar_step(type, a, b, c);
    largest = hn::IfThenElse(all_zero, hn::Set(di, kBias), largest);
  }
  const VF per_unit = power_of_two(hn::Sub(hn::Set(di, 127 + 25 + kBias), largest));

  // Each product is below 2^27 units, so only the addition of c can overflow.
  VI units = hn::Zero(di);
#pragma GCC unroll 16
  for (int64_t k = 0; k < kStepTerms; ++k) {
    const VF product = hn::Mul(hn::Set(df, a[k]), hn::LoadU(df, b + k * kPanel));
    units = hn::Add(units, truncate_in_range(hn::Mul(product, per_unit)));
  }
  if (HWY_UNLIKELY(!hn::AllFalse(di, hn::Gt(hn::Abs(units), hn::Set(di, 0x7bffffff))))) {
    return scalar_step(type, a, b, c);
  }
  units = hn::Add(units, truncate_in_range(hn::Mul(old, per_unit)));

  // With the bit after the 24 leading ones cleared, rounding to nearest truncates.
  const VI magnitude = hn::Abs(units);
  const VF truncated = hn::ConvertTo(df, hn::AndNot(hn::ShiftRight<24>(magnitude), magnitude));
  const VF unit = power_of_two(hn::Add(largest, hn::Set(di, 127 - 25 - kBias)));
  hn::StoreU(hn::Mul(truncated, hn::CopySignToAbs(unit, hn::BitCast(df, units))), df, c);
}

/// One step for a vector of columns and the vector 16 columns later.
HWY_INLINE void step(DType type, const float* a, const uint32_t* a_exponents, const float* b,
                     const uint32_t* b_exponents, float* c) {
  const hn::Repartition<int16_t, Floats> dh;
  const auto exponents = [&](int64_t k) HWY_ATTR {
    return hn::Add(hn::BitCast(dh, hn::Set(du, a_exponents[k])),
                   hn::BitCast(dh, hn::LoadU(du, b_exponents + k * kHalf)));
  };
  auto largest = exponents(0);
#pragma GCC unroll 16
  for (int k = 1; k < kStepTerms; ++k) largest = hn::Max(largest, exponents(k));
  const VI both = hn::BitCast(di, largest);
  add_products(type, a, b, hn::ShiftRight<16>(hn::ShiftLeft<16>(both)), c);
  add_products(type, a, b + kHalf, hn::ShiftRight<16>(both), c + kHalf);
}

#endif

void multiply_panels(const LeftOperand& a, Range rows, const RightOperand& b, float* c, int c_stride,
                     int first_k, const Upcoming& upcoming) {
  const size_t share =
      ceil_div<size_t>(upcoming.vectors.size(), std::max(b.columns / kPanel * (b.depth / kStepTerms), 1));
  size_t fetched = 0;
  for (int64_t first = 0; first < b.columns; first += kPanel) {
    for (int k = 0; k < b.depth; k += kStepTerms, fetched += share) {
      upcoming.prefetch(fetched, share);
      const int64_t panel_row = first / kPanel * b.depth + k;
      const float* b_values = &b.values[panel_row * kPanel];
      const uint32_t* b_exponents = &b.exponents[panel_row * kHalf];
      for (int64_t row = rows.begin; row < rows.end; ++row) {
        const int64_t at = row * a.depth + first_k + k;
        for (int j = 0; j < kHalf; j += lanes()) {
          step(b.type, &a.values[at], &a.exponents[at], b_values + j, b_exponents + j,
               c + row * c_stride + first + j);
        }
      }
    }
  }
}

}  // namespace
}  // namespace lockstep::hopper::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lockstep::hopper {
namespace {

HWY_EXPORT(pack_rows);
HWY_EXPORT(pack_columns);
HWY_EXPORT(mark_row);
HWY_EXPORT(multiply_panels);

void resize(RightOperand& b, DType type, int64_t depth, int64_t columns) {
  b.type = type;
  b.depth = round_up(static_cast<int>(depth), kStepTerms);
  b.columns = round_up(static_cast<int>(columns), kPanel);
  const size_t size = std::max(static_cast<size_t>(b.depth) * b.columns, b.values.size());
  b.values.resize(size);
  b.exponents.resize(size / 2);
}

}  // namespace

void LeftOperand::resize(DType operand_type, int rows, int min_depth) {
  type = operand_type;
  depth = round_up(min_depth, kStepTerms);
  const size_t size = std::max(static_cast<size_t>(rows) * depth, values.size());
  values.resize(size);
  exponents.resize(size);
}

void LeftOperand::set_row(int row, std::span<const float> row_values) {
  float* begin = values.data() + int64_t{row} * depth;
  std::fill(std::copy(row_values.begin(), row_values.end(), begin), begin + depth, 0.0F);
  HWY_DYNAMIC_DISPATCH(mark_row)(*this, row);
}

void RightOperand::set_rows(DType operand_type, DType stored, std::span<const char* const> vectors,
                            int width) {
  resize(*this, operand_type, std::ssize(vectors), width);
  HWY_DYNAMIC_DISPATCH(pack_rows)(*this, stored, vectors, width);
}

void RightOperand::set_columns(DType operand_type, DType stored, std::span<const char* const> vectors,
                               int width) {
  resize(*this, operand_type, width, std::ssize(vectors));
  HWY_DYNAMIC_DISPATCH(pack_columns)(*this, stored, vectors, width);
}

void multiply(const LeftOperand& a, Range rows, const RightOperand& b, float* c, int c_stride, int first_k,
              const Upcoming& upcoming) {
  HWY_DYNAMIC_DISPATCH(multiply_panels)(a, rows, b, c, c_stride, first_k, upcoming);
}

}  // namespace lockstep::hopper
#endif
