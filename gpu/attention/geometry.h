// The shape of a thread block and of its shared memory, for each head class.
#pragma once

#include "gpu/attention/params.h"

namespace lockstep::gpu::attention {

/// In the first warpgroup one warp plans and three copy. The other two warpgroups compute.
inline constexpr int kWarpgroup = 128;
inline constexpr int kThreads = 3 * kWarpgroup;
inline constexpr int kCopyThreads = kWarpgroup - 32;
inline constexpr int kWarpgroupRows = 64;
/// A thread holds two rows, 32 apart. A tile of at most this many rows uses only the first.
inline constexpr int kThinRows = 32;

inline constexpr int kMaxStages = 4;
inline constexpr int kSharedBytes = 227 * 1024;
inline constexpr int kControlBytes = 3072;

struct Geometry {
  HeadShape shape;
  /// In the latent form one tile is both K and V, and the two warpgroups split the output columns of the same
  /// rows. Otherwise each has its own rows.
  bool latent;
  bool folds_in_shared;

  [[nodiscard]] LOCKSTEP_HD constexpr int max_tile_rows() const { return (latent ? 1 : 2) * kWarpgroupRows; }
  /// Of one warpgroup.
  [[nodiscard]] LOCKSTEP_HD constexpr int columns() const { return shape.value_width / (latent ? 2 : 1); }
  [[nodiscard]] LOCKSTEP_HD constexpr int q_bytes() const { return kWarpgroupRows * shape.key_width * 2; }
  [[nodiscard]] LOCKSTEP_HD constexpr int k_bytes() const { return shape.block * shape.key_width * 2; }
  [[nodiscard]] LOCKSTEP_HD constexpr int v_bytes() const {
    return latent ? 0 : shape.block * shape.value_width * 2;
  }
  [[nodiscard]] LOCKSTEP_HD constexpr int folded_bytes() const { return kWarpgroupRows * columns() * 4; }

  /// Thin tiles leave room for more stages. The latent form keeps one block's weights at `values`.
  [[nodiscard]] constexpr SharedLayout layout(int tile_rows) const {
    const int q = ceil_div(tile_rows, kWarpgroupRows) * q_bytes();
    const int weights = latent ? kWarpgroupRows * shape.block * 2 : 0;
    const int folded = folds_in_shared ? folded_bytes() * tile_rows / kWarpgroupRows : 0;
    const int room = kSharedBytes - kControlBytes - q - weights - folded;
    const int stages = lesser(room / (k_bytes() + v_bytes()), kMaxStages);
    const int values = q + stages * k_bytes();
    const int end = values + stages * v_bytes() + weights;
    return {stages, q, values, end, end + folded};
  }
};

LOCKSTEP_HD constexpr Geometry geometry_of(HeadClass head_class) {
  return {shape_of(head_class), head_class == HeadClass::latent, head_class <= HeadClass::h128};
}

}  // namespace lockstep::gpu::attention
