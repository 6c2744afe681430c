// The decode kernel's matrix products. Keys or value columns are the 64 rows of a wgmma, and the tile's few
// rows are its columns. The matrix step is symmetric, so the bits are those of the usual way round.
#pragma once

#include "gpu/attention/decode/memory.cuh"
#include "gpu/ptx/warp_matrix.cuh"
#include "gpu/ptx/wgmma_narrow.cuh"

namespace lockstep::gpu::attention::decode {

/// Multiplies by the panels of one piece. Its 64-row matrices are tiles of keys, or with `kValues` of value
/// columns.
template <class M, bool kValues>
class Product {
 public:
  static constexpr int kPerTile = M::kRows / 2;
  static constexpr int kTiles = (kValues ? M::kValueWidth : M::kBlock) / 64;
  using Sums = float[kTiles * kPerTile];

  /// `piece` counts from the first that this product reads, and `tile_rows` holds the queries or the weights.
  __device__ __forceinline__ static void run(Sums& sums, int piece, const char* cached, const char* tile_rows,
                                             bool accumulate) {
    const Part part = kValues ? Part{piece * kPieceColumns / 64,
                                     lesser(kPieceColumns / 64, kTiles - piece * kPieceColumns / 64), 0}
                              : Part{0, kTiles, piece * kSteps};
    const auto rows = ptx::Descriptor::of(ptx::shared_address(tile_rows));
    ptx::pin(sums);
    if constexpr (M::kPacked) {
      from_registers(sums, ptx::shared_address(cached), rows, accumulate);
    } else {
      from_shared(sums, part, ptx::shared_address(cached), rows, accumulate);
    }
    ptx::wgmma_wait<0>();
    ptx::pin(sums);
  }

 private:
  static constexpr int kPieceColumns = M::kQueryWidth / M::kScoredPieces;
  static constexpr int kSteps = (kValues ? M::kBlock : kPieceColumns) / 16;

  /// What a piece covers. A packed one covers all.
  struct Part {
    int first_tile, tiles, first_step;
  };
  __device__ __forceinline__ static constexpr int step_offset(int step, int panel_bytes) {
    return step / 4 * panel_bytes + step % 4 * 32;
  }

  __device__ __forceinline__ static void from_shared(Sums& sums, Part part, uint32_t cached,
                                                     ptx::Descriptor rows, bool accumulate) {
    const auto first = ptx::Descriptor::of(cached);
    ptx::wgmma_fence();
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
#pragma unroll
      for (int tile = 0; tile < kTiles; ++tile) {
        if (tile >= part.tiles) break;
        const int offset = kValues ? tile * M::kPanelBytes + step * 16 * ptx::kPanelRowBytes
                                   : tile * 64 * ptx::kPanelRowBytes + step_offset(step, M::kPanelBytes);
        ptx::narrow_wgmma<M::kType, M::kRows, kValues>(
            sums + (part.first_tile + tile) * kPerTile, first + offset,
            rows + step_offset(part.first_step + step, M::kRowPanelBytes), step > 0 || accumulate);
      }
    }
    ptx::wgmma_commit();
  }

  /// Four steps are widened while the four before them run.
  __device__ __forceinline__ static void from_registers(Sums& sums, uint32_t cached, ptx::Descriptor rows,
                                                        bool accumulate) {
#pragma unroll
    for (int first = 0; first < kSteps; first += 4) {
#pragma unroll
      for (int tile = 0; tile < kTiles; ++tile) {
        uint32_t operands[16];
        widen_two_steps(operands, cached, tile, first);
        widen_two_steps(operands + 8, cached, tile, first + 2);
        ptx::pin(operands);
        ptx::wgmma_fence();
#pragma unroll
        for (int step = first; step < first + 4; ++step) {
          ptx::narrow_wgmma<M::kType, M::kRows>(sums + tile * kPerTile, operands + step % 4 * 4,
                                                rows + step_offset(step, M::kRowPanelBytes),
                                                step > 0 || accumulate);
        }
        ptx::wgmma_commit();
        ptx::wgmma_wait<1>();
      }
    }
  }

  /// A thread gets four neighbouring terms of a key, so the queries are stored in that order too. Of values
  /// it gets neighbouring columns, as matrix rows that are eight apart.
  __device__ __forceinline__ static void widen_two_steps(uint32_t* operands, uint32_t cached, int tile,
                                                         int step) {
    const int lane = threadIdx.x % 32;
    const int warp = threadIdx.x / 32 % 4;
    const uint32_t address = kValues ? tile / 2 * M::kPanelBytes + 16 * step * ptx::kPanelRowBytes +
                                           ptx::swizzled(lane, tile % 2 * 4 + warp)
                                     : step / 8 * M::kPanelBytes + 64 * tile * ptx::kPanelRowBytes +
                                           ptx::swizzled(16 * warp + lane % 16, step % 8 + lane / 16);
    const ptx::Block packed = ptx::load_block<kValues>(cached + address);
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const uint32_t four = kValues ? __byte_perm(packed.pairs[i], 0, 0x3120) : packed.pairs[i];
      const int low = kValues ? 2 * i : i / 2 * 4 + i % 2;
      operands[low] = ptx::widen_e4m3_pair<M::kType>(four);
      operands[low + (kValues ? 1 : 2)] = ptx::widen_e4m3_pair<M::kType>(four >> 16);
    }
  }
};

}  // namespace lockstep::gpu::attention::decode
