// The fixed cut of a history into blocks and segments.
#pragma once

#include "metadata/attention/keys.h"

namespace lockstep {

/// Of a positive number, rounded down.
LOCKSTEP_HD int floor_log2(int n) {
#ifdef __CUDA_ARCH__
  return 31 - __clz(n);
#else
  return 31 - __builtin_clz(n);
#endif
}

/// n / size, rounded down, for a size that is a power of two.
LOCKSTEP_HD int whole_pieces(int n, int size) { return n >> floor_log2(size); }

/// Likewise, rounded up.
LOCKSTEP_HD int pieces(int n, int size) { return whole_pieces(n + size - 1, size); }

/// Blocks and segments are counted from position 0, and afresh from the start of each local chunk. The first
/// `2 * per_size` segments have `segment` keys. After them the size doubles every `per_size` segments, so
/// that a long history has few. All three numbers are powers of two.
struct Grid {
  int block = 0, segment = 0, per_size = 0;
  int chunk = 0;  ///< 0 without local attention.

  [[nodiscard]] LOCKSTEP_HD int origin(int position) const {
    return chunk > 0 ? position / chunk * chunk : 0;
  }

  /// The piece of `size` keys that holds `position`. The end of a chunk cuts it short.
  [[nodiscard]] LOCKSTEP_HD Range piece_at(int position, int size) const {
    const int start = origin(position);
    const int begin = start + ((position - start) & -size);
    return {begin, chunk > 0 ? lesser(begin + size, start + chunk) : begin + size};
  }
  [[nodiscard]] LOCKSTEP_HD Range block_at(int position) const { return piece_at(position, block); }
  [[nodiscard]] LOCKSTEP_HD Range segment_at(int position) const {
    return piece_at(position, segment << doublings_at(position - origin(position)));
  }

  /// Segments are numbered in rising order, through all chunks.
  [[nodiscard]] LOCKSTEP_HD int segment_number(int position) const {
    if (chunk == 0) return number_at(position);
    return position / chunk * per_chunk() + number_at(position % chunk);
  }
  [[nodiscard]] LOCKSTEP_HD Range segments_of(Range keys) const {
    return keys.empty() ? Range{} : Range{segment_number(keys.begin), segment_number(keys.end - 1) + 1};
  }
  [[nodiscard]] LOCKSTEP_HD int segment_begin(int number) const {
    if (chunk == 0) return offset_of(number);
    return number / per_chunk() * chunk + offset_of(number % per_chunk());
  }
  [[nodiscard]] LOCKSTEP_HD int per_chunk() const { return number_at(chunk - 1) + 1; }

 private:
  // An offset counts from the origin.
  [[nodiscard]] LOCKSTEP_HD int doublings_at(int offset) const {
    return floor_log2(whole_pieces(offset, segment * per_size) | 1);
  }
  [[nodiscard]] LOCKSTEP_HD int number_at(int offset) const {
    const int doublings = doublings_at(offset);
    return doublings * per_size + (whole_pieces(offset, segment) >> doublings);
  }
  [[nodiscard]] LOCKSTEP_HD int offset_of(int number) const {
    const int doublings = greater(whole_pieces(number, per_size) - 1, 0);
    return (number - doublings * per_size) * segment << doublings;
  }
};

}  // namespace lockstep
