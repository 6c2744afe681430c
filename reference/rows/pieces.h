// Operations on rows of elements, which the CPU and the GPU run from one definition.
//
// An operation is plain data with these members:
//   int64_t rows()               independent rows
//   int pieces()                 the most pieces that a row has
//   Row row(i, reporter)         reads what the row's pieces share; calls reporter.report(violation) if
//   invalid void piece(row, j)           independent of the row's other pieces, and runs after all of them
//   have `row`
#pragma once

#include <array>
#include <bit>

#include "metadata/attention/problem.h"
#include "reference/formats.h"

namespace lockstep::rows {

/// The elements of one piece: 16 bytes of a 16-bit type.
inline constexpr int kPiece = 8;

template <int kBytes>
struct alignas(kBytes < 16 ? kBytes : 16) Packet {
  uint32_t words[kBytes / 4];  // NOLINT(modernize-avoid-c-arrays): kernels use it
};

/// Reads `bytes` bytes, at most kBytes, in one access where the size and the addresses allow.
template <int kBytes>
LOCKSTEP_HD Packet<kBytes> load_packet(const char* from, int bytes) {
  Packet<kBytes> packet{};
  if (bytes == kBytes && reinterpret_cast<uintptr_t>(from) % alignof(Packet<kBytes>) == 0) {
    return *reinterpret_cast<const Packet<kBytes>*>(from);
  }
  for (int i = 0; i < kBytes; ++i) {
    if (i < bytes) packet.words[i / 4] |= uint32_t{static_cast<uint8_t>(from[i])} << i % 4 * 8;
  }
  return packet;
}

template <int kBytes>
LOCKSTEP_HD void store_packet(const Packet<kBytes>& packet, char* to, int bytes) {
  if (bytes == kBytes && reinterpret_cast<uintptr_t>(to) % alignof(Packet<kBytes>) == 0) {
    *reinterpret_cast<Packet<kBytes>*>(to) = packet;
    return;
  }
  for (int i = 0; i < kBytes; ++i) {
    if (i < bytes) to[i] = static_cast<char>(packet.words[i / 4] >> i % 4 * 8);
  }
}

/// An element of fp32, bf16, fp16 or e4m3.
template <DType kType>
struct Element {
  static constexpr int kSize = size_of(kType);

  std::conditional_t<kSize == 1, uint8_t, std::conditional_t<kSize == 2, uint16_t, uint32_t>> bits;

  /// Every NaN gets the same bits, since the devices' own differ.
  static LOCKSTEP_HD Element of(float value) {
    if constexpr (kType == DType::f32) {
      return {value != value ? kNanBits : bits_of(value)};
    } else {
      return {static_cast<decltype(bits)>(narrowed(value))};
    }
  }
  [[nodiscard]] LOCKSTEP_HD float value() const {
    return kType == DType::f32 ? float_of(bits) : widen(kType, bits);
  }

 private:
  /// The GPU's conversions round as `narrow` does, but its e4m3 one saturates.
  static LOCKSTEP_HD uint32_t narrowed(float value) {
#ifdef __CUDA_ARCH__
    constexpr float kLargestE4m3Tie = 464;
    uint16_t result;
    if constexpr (kType == DType::bf16) asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(result) : "f"(value));
    if constexpr (kType == DType::f16) asm("cvt.rn.f16.f32 %0, %1;" : "=h"(result) : "f"(value));
    if constexpr (kType == DType::e4m3) {
      asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %1;" : "=h"(result) : "f"(value));
      if (fabsf(value) > kLargestE4m3Tie) result |= 1;
      if (value != value) result = 0x7f;
    }
    return result;
#else
    return narrow(kType, value);
#endif
  }
};

template <DType kType>
struct Piece : std::array<Element<kType>, kPiece> {
  static constexpr int kBytes = kPiece * size_of(kType);

  /// Piece `j` of a row of `width` elements. The last one may be short.
  static LOCKSTEP_HD Piece load(const char* row, int j, int width) {
    return std::bit_cast<Piece>(load_packet<kBytes>(row + int64_t{j} * kBytes, bytes_in(j, width)));
  }
  LOCKSTEP_HD void store(char* row, int j, int width) const {
    store_packet(std::bit_cast<Packet<kBytes>>(*this), row + int64_t{j} * kBytes, bytes_in(j, width));
  }

 private:
  static LOCKSTEP_HD int bytes_in(int j, int width) {
    return lesser(width - j * kPiece, kPiece) * size_of(kType);
  }
};

/// Element `i` of a row, wherever it is aligned.
template <DType kType>
Element<kType> element_at(const char* row, int64_t i) {
  Element<kType> element{};
  memcpy(&element.bits, row + i * sizeof element, sizeof element);
  return element;
}

template <DType kType>
void set_element(char* row, int64_t i, Element<kType> element) {
  memcpy(row + i * sizeof element, &element.bits, sizeof element);
}

/// A KV cache by slot.
struct Cache {
  Vectors vectors;
  int page_size = 1;
  int64_t slots = 0;

  [[nodiscard]] LOCKSTEP_HD char* at(int64_t slot, int head) const {
    if (page_size == 1) return vectors.at(slot, 0, head);
    const auto index = static_cast<uint32_t>(slot);
    return vectors.at(index / page_size, index % page_size, head);
  }
};

}  // namespace lockstep::rows
