// Operations on rows of elements, which the CPU and the GPU run from one definition.
//
// An operation is plain data with these members:
//   int64_t rows()               independent rows
//   int pieces()                 the most pieces that a row has
//   Row row(i, reporter)         reads what the row's pieces share; calls reporter.report(violation) if
//   invalid void piece(row, j)           independent of the row's other pieces, and runs after all of them
//   have `row`
#pragma once

#include "metadata/attention/problem.h"
#include "reference/formats.h"

namespace lockstep::rows {

/// The elements of one piece: 16 bytes of a 16-bit type.
inline constexpr int kPiece = 8;

template <int kBytes>
struct alignas(kBytes < 16 ? kBytes : 16) Packet {
  uint32_t words[kBytes / 4];  // NOLINT(modernize-avoid-c-arrays): kernels use it
};

/// Copies `bytes` bytes, at most kBytes, in one access where the size and the addresses allow.
template <int kBytes>
LOCKSTEP_HD Packet<kBytes> load_packet(const char* from, int bytes) {
  Packet<kBytes> packet{};
#ifdef __CUDA_ARCH__
  if (bytes == kBytes && reinterpret_cast<uintptr_t>(from) % alignof(Packet<kBytes>) == 0) {
    return *reinterpret_cast<const Packet<kBytes>*>(from);
  }
#pragma unroll
  for (int i = 0; i < kBytes; ++i) {
    if (i < bytes) packet.words[i / 4] |= uint32_t{static_cast<uint8_t>(from[i])} << i % 4 * 8;
  }
#else
  if (bytes == kBytes) {
    memcpy(&packet, from, kBytes);
  } else {
    memcpy(&packet, from, lesser<size_t>(bytes, kBytes));
  }
#endif
  return packet;
}

template <int kBytes>
LOCKSTEP_HD void store_packet(const Packet<kBytes>& packet, char* to, int bytes) {
#ifdef __CUDA_ARCH__
  if (bytes == kBytes && reinterpret_cast<uintptr_t>(to) % alignof(Packet<kBytes>) == 0) {
    *reinterpret_cast<Packet<kBytes>*>(to) = packet;
    return;
  }
#pragma unroll
  for (int i = 0; i < kBytes; ++i) {
    if (i < bytes) to[i] = static_cast<char>(packet.words[i / 4] >> i % 4 * 8);
  }
#else
  if (bytes == kBytes) {
    memcpy(to, &packet, kBytes);
  } else {
    memcpy(to, &packet, lesser<size_t>(bytes, kBytes));
  }
#endif
}

/// A piece's elements, in fp32, bf16, fp16 or e4m3.
template <DType kType>
struct Piece {
  static constexpr int kSize = size_of(kType);
  static constexpr int kPerWord = 4 / kSize;

  Packet<kPiece * kSize> packet{};

  /// Piece `j` of a row of `width` elements. The last one may be short.
  static LOCKSTEP_HD Piece load(const char* row, int j, int width) {
    return {load_packet<kPiece * kSize>(row + int64_t{j} * kPiece * kSize,
                                        lesser(width - j * kPiece, kPiece) * kSize)};
  }
  LOCKSTEP_HD void store(char* row, int j, int width) const {
    store_packet(packet, row + int64_t{j} * kPiece * kSize, lesser(width - j * kPiece, kPiece) * kSize);
  }

  [[nodiscard]] LOCKSTEP_HD float get(int i) const {
    if constexpr (kType == DType::f32) {
      return float_of(packet.words[i]);
    } else {
      return widen(kType, packet.words[i / kPerWord] >> i % kPerWord * kSize * 8 & ((1U << kSize * 8) - 1));
    }
  }
  /// Each element is set once. Every NaN gets the same bits, since the devices' own differ.
  LOCKSTEP_HD void set(int i, float value) {
    if constexpr (kType == DType::f32) {
      packet.words[i] = value != value ? kNanBits : bits_of(value);
    } else {
      packet.words[i / kPerWord] |= narrow(kType, value) << i % kPerWord * kSize * 8;
    }
  }
};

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
