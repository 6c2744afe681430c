// One warpgroup's two matrix products on a block of keys: Q K^T, and the weights times V.
#pragma once

#include "gpu/attention/control.cuh"
#include "gpu/ptx/warp_matrix.cuh"
#include "gpu/ptx/wgmma.cuh"

namespace lockstep::gpu::attention {

template <HeadClass kClass, DType kType>
class Products {
  static constexpr Geometry kGeometry = geometry_of(kClass);
  static constexpr bool kLatent = kGeometry.latent;
  static constexpr int kBlock = kGeometry.shape.block, kKeyWidth = kGeometry.shape.key_width;
  static constexpr int kColumns = kGeometry.columns();
  static constexpr int kPanelBytes = kBlock * ptx::kPanelRowBytes;
  static constexpr int kQPanelBytes = kWarpgroupRows * ptx::kPanelRowBytes;

 public:
  /// The steps of 16 columns for which Q is kept in registers, which spares shared memory's bandwidth.
  static constexpr int kHeldSteps = kClass <= HeadClass::h128 ? 4 : 0;
  static constexpr bool kHoldsQ = kHeldSteps == kKeyWidth / 16;

  __device__ __forceinline__ explicit Products(int warpgroup) : warpgroup_(warpgroup) {}

  __device__ __forceinline__ void load_queries() {
    const uint32_t thread = fresh_thread();
    const uint32_t q = Shared::address(geometry_of(kClass).q_at(warpgroup_));
#pragma unroll
    for (int step = 0; step < kHeldSteps; ++step) {
      q_[step] = ptx::load_block<false>(
          q + step / 4 * kQPanelBytes +
          ptx::swizzled(thread / 32 % 4 * kWarpRows + thread % 16, step % 4 * 2 + thread / 16 % 2));
    }
  }

  /// Over the key's columns [kBegin, kEnd).
  template <int kBegin = 0, int kEnd = kKeyWidth>
  __device__ __forceinline__ void start_scores(float (&scores)[kBlock / 2], int stage) const {
    // The last term is 0. Without it ptxas keeps every step's descriptor through the main loop, and spills.
    const auto q =
        ptx::Descriptor::of(Shared::address(0)) + geometry_of(kClass).q_at(warpgroup_) + (stage & ~15);
    const auto k = ptx::Descriptor::of(Shared::address(0)) + geometry_of(kClass).k_at(stage);
    ptx::wgmma_fence();
#pragma unroll
    for (int step = kBegin / 16; step < kEnd / 16; ++step) {
      const int in_panel = step % 4 * 32;
      const auto keys = k + (step / 4 * kPanelBytes + in_panel);
      if (step < kHeldSteps) {
        ptx::wgmma<kType, kBlock>(scores, q_[step < kHeldSteps ? step : 0].pairs, keys, step > 0);
      } else {
        ptx::wgmma<kType, kBlock>(scores, q + (step / 4 * kQPanelBytes + in_panel), keys, step > 0);
      }
    }
    ptx::wgmma_commit();
  }

  /// Adds to `output`, unless told to `replace` it.
  __device__ __forceinline__ void start_output(float (&output)[kColumns / 2], uint32_t (&weights)[kBlock / 4],
                                               int stage, bool replace) const {
    constexpr int kN = kColumns < 128 ? kColumns : 128;
    constexpr int kPartBytes = kN / ptx::kPanelWidth * kPanelBytes;
    const int offset =
        geometry_of(kClass).v_at(stage) + (kLatent ? warpgroup_ * (kColumns / kN) * kPartBytes : 0);
    const auto v = ptx::Descriptor::of(Shared::address(0), kPanelBytes) + offset;
    ptx::pin(output);
    ptx::pin(weights);
    ptx::wgmma_fence();
#pragma unroll
    for (int k = 0; k < kBlock / 16; ++k) {
#pragma unroll
      for (int part = 0; part < kColumns / kN; ++part) {
        ptx::wgmma<kType, kN, true>(output + part * kN / 2, &weights[4 * k],
                                    v + (part * kPartBytes + k * 16 * ptx::kPanelRowBytes),
                                    k > 0 || !replace);
      }
    }
    ptx::wgmma_commit();
  }

 private:
  int warpgroup_;
  ptx::Block q_[greater(kHeldSteps, 1)];
};

/// Waits for the product into `accumulators`, leaving `kPending` later ones to run.
template <int kPending, int kCount>
__device__ __forceinline__ void finish_product(float (&accumulators)[kCount]) {
  ptx::wgmma_wait<kPending>();
  ptx::pin(accumulators);
}

}  // namespace lockstep::gpu::attention
