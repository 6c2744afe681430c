// The shape of a thread block and of its shared memory, for each head class.
#pragma once

#include "gpu/attention/params.h"

namespace lockstep::gpu::attention {

/// In the first warpgroup one warp plans and three copy. The other two warpgroups compute.
inline constexpr int kWarpgroup = 128;
inline constexpr int kThreads = 3 * kWarpgroup;
inline constexpr int kCopyThreads = kWarpgroup - 32;
inline constexpr int kWarpgroupRows = 64;
inline constexpr int kWarpRows = 16;
/// Tiles of at most this many rows leave room for more stages.
inline constexpr int kThinRows = 32;

inline constexpr int kMaxStages = 4;
inline constexpr int kSharedBytes = 227 * 1024;
inline constexpr int kControlBytes = 3072;
inline constexpr int kControlAt = kSharedBytes - kControlBytes;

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

  /// A computing warp's own memory. It holds the folded outputs, if they fit.
  [[nodiscard]] LOCKSTEP_HD constexpr int scratch_bytes() const {
    return folds_in_shared ? folded_bytes() / 4 : 1024;
  }

  // Byte offsets. The stages rise from the start. Each warpgroup's Q and scratch fall from the end.
  [[nodiscard]] LOCKSTEP_HD constexpr int k_at(int stage) const { return stage * (k_bytes() + v_bytes()); }
  [[nodiscard]] LOCKSTEP_HD constexpr int v_at(int stage) const {
    return k_at(stage) + (latent ? 0 : k_bytes());
  }
  [[nodiscard]] LOCKSTEP_HD constexpr int q_at(int warpgroup) const {
    return kControlAt - q_bytes() - (latent ? 0 : warpgroup * (q_bytes() + 4 * scratch_bytes()));
  }
  [[nodiscard]] LOCKSTEP_HD constexpr int scratch_at(int warpgroup, int warp) const {
    return q_at(warpgroup) - ((latent ? 4 * warpgroup : 0) + warp + 1) * scratch_bytes();
  }

  [[nodiscard]] constexpr SharedLayout layout(int tile_rows) const {
    const int last_warp = latent ? 7 : tile_rows / kWarpRows - 1;
    return {lesser(scratch_at(last_warp / 4, last_warp % 4) / k_at(1), kMaxStages)};
  }
};

LOCKSTEP_HD constexpr Geometry geometry_of(HeadClass head_class) {
  return {shape_of(head_class), head_class == HeadClass::latent, head_class <= HeadClass::h128};
}

/// Most calls use none of the rarer arguments that bear on a row's start and end. The kernel has a copy of
/// both that is compiled knowing this.
inline bool has_plain_rows(const AttentionProblem& p) {
  return !p.mask_indptr && !p.tail_lens && p.temperature_len == 0 && p.sinks.data == nullptr &&
         p.q_descale.data == nullptr && p.k_descale.data == nullptr && p.v_descale.data == nullptr;
}

/// Restates what has_plain_rows found, as constants.
LOCKSTEP_HD AttentionProblem as_plain_rows(AttentionProblem p) {
  p.mask_indptr = p.tail_lens = {};
  p.key_part = KeyPart::all;
  p.temperature_len = 0;
  p.sinks = {};
  p.q_descale = p.k_descale = p.v_descale = {};
  return p;
}

}  // namespace lockstep::gpu::attention
