// The fixed cut of a history into blocks and segments.
#pragma once

#include "metadata/attention/keys.h"

namespace lockstep {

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
    if (chunk == 0) return position / segment;
    return position / chunk * ceil_div(chunk, segment) + position % chunk / segment;
  }
  [[nodiscard]] LOCKSTEP_HD Range segments_of(Range keys) const {
    return keys.empty() ? Range{} : Range{segment_number(keys.begin), segment_number(keys.end - 1) + 1};
  }
  [[nodiscard]] LOCKSTEP_HD int segment_begin(int number) const {
    if (chunk == 0) return number * segment;
    const int per_chunk = ceil_div(chunk, segment);
    return number / per_chunk * chunk + number % per_chunk * segment;
  }
};

}  // namespace lockstep
