// A small recurrent call needs no check kernel: every block looks at all its values while the state is on its
// way.
#pragma once

#include "gpu/gated_delta/verdict.cuh"

namespace lockstep::gated_delta::kernels {

/// Finds whether find_fault would find a fault, in a few instructions of each of a warpgroup's threads.
class QuickCheck {
 public:
  static bool suits(const Problem& p) {
    if (p.batch.sequences == 0 || p.batch.sequences > kWarp || p.gk || p.gv) return false;
    if (!p.g || p.a_log) return true;
    const TokenArray& g = p.g;
    const int gates = p.batch.tokens() * p.heads;
    const bool contiguous =
        g.head_stride == 1 && (p.batch.length == 1 || g.token_stride == p.heads) &&
        (p.batch.tokens() == p.batch.length || g.outer_stride == p.batch.length * p.heads);
    return contiguous && gates <= kQuads * 4 * kWarpgroup && p.heads % 4 == 0 &&
           reinterpret_cast<uintptr_t>(g.data) % sizeof(Quad) == 0;
  }

  __device__ __forceinline__ void fetch_gates(const Problem& p) {
    const int gates = p.g && !p.a_log ? p.batch.tokens() * p.heads : 0;
#pragma unroll
    for (int i = 0; i < kQuads; ++i) {
      if (first_gate(i) < gates) gates_[i] = fetch_quad(p.g.dtype, p.g.data, first_gate(i));
    }
  }

  /// The first warp, which has least to stage, also takes the indices: a sequence for each lane.
  [[nodiscard]] __device__ __forceinline__ bool finds_fault(const Problem& p, int warp) const {
    bool fault = warp == 0 && (p.batch.cu_seqlens || p.state_indices) && finds_index_fault(p);
#pragma unroll
    for (int i = 0; i < kQuads; ++i) {
      const Quad g = widen_quad(p.g.dtype, gates_[i]);
      if (!(g.at[0] <= 0 && g.at[1] <= 0 && g.at[2] <= 0 && g.at[3] <= 0)) {
        fault |= !p.batch.cu_seqlens || first_gate(i) < p.batch.cu_seqlens[p.batch.sequences] * p.heads;
      }
    }
    return fault;
  }

 private:
  static constexpr int kQuads = 2;

  __device__ __forceinline__ static int first_gate(int i) {
    return 4 * (static_cast<int>(threadIdx.x) + i * kWarpgroup);
  }

  __device__ __forceinline__ static bool finds_index_fault(const Problem& p) {
    const int n = lane();
    const bool exists = n < p.batch.sequences;
    const int64_t row = exists && p.state_indices ? p.state_indices[n] : kNoState;
    const bool repeated = __popc(__match_any_sync(kAllLanes, static_cast<int>(row))) > 1;
    if (row != kNoState && (p.usable_row(row) == kNoState || repeated)) return true;
    if (!exists || !p.batch.cu_seqlens) return false;
    const int64_t first = p.batch.cu_seqlens[n];
    return !p.batch.holds(first, p.batch.cu_seqlens[n + 1]) || (n == 0 && first != 0);
  }

  ptx::Block gates_[kQuads] = {};
};

}  // namespace lockstep::gated_delta::kernels
