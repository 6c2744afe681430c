// The fixed cut of a history into blocks and segments.
#pragma once

#include "metadata/attention/keys.h"

namespace lockstep {

/// n / size, rounded down, for a size that is a power of two.
LOCKSTEP_HD int whole_pieces(int n, int size) {
#ifdef __CUDA_ARCH__
  return n >> (31 - __clz(size));
#else
  return n >> __builtin_ctz(size);
#endif
}

/// Likewise, rounded up.
LOCKSTEP_HD int pieces(int n, int size) { return whole_pieces(n + size - 1, size); }

/// Blocks and segments are counted from position 0, and afresh from the start of each local chunk.
/// Their sizes are powers of two.
struct Grid {
  int block = 0, segment = 0;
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
  [[nodiscard]] LOCKSTEP_HD Range segment_at(int position) const { return piece_at(position, segment); }

  /// Segments are numbered in rising order, through all chunks.
  [[nodiscard]] LOCKSTEP_HD int segment_number(int position) const {
    if (chunk == 0) return whole_pieces(position, segment);
    return position / chunk * pieces(chunk, segment) + whole_pieces(position % chunk, segment);
  }
  [[nodiscard]] LOCKSTEP_HD Range segments_of(Range keys) const {
    return keys.empty() ? Range{} : Range{segment_number(keys.begin), segment_number(keys.end - 1) + 1};
  }
  [[nodiscard]] LOCKSTEP_HD int segment_begin(int number) const {
    if (chunk == 0) return number * segment;
    const int per_chunk = pieces(chunk, segment);
    return number / per_chunk * chunk + number % per_chunk * segment;
  }
};

}  // namespace lockstep
