// One warpgroup's two matrix products on a block of keys: Q K^T, and the weights times V.
#pragma once

#include "gpu/attention/control.cuh"
#include "gpu/ptx/wgmma.cuh"

namespace lockstep::gpu::attention {

template <HeadClass kClass, DType kType>
class Products {
  static constexpr Geometry kGeometry = geometry_of(kClass);
  static constexpr bool kLatent = kGeometry.latent;
  static constexpr int kBlock = kGeometry.shape.block, kKeyWidth = kGeometry.shape.key_width;
  static constexpr int kColumns = kGeometry.columns();
  static constexpr int kQBytes = kGeometry.q_bytes(), kKBytes = kGeometry.k_bytes(),
                       kVBytes = kGeometry.v_bytes();
  static constexpr int kPanelBytes = kBlock * ptx::kPanelRowBytes;
  static constexpr int kQPanelBytes = kWarpgroupRows * ptx::kPanelRowBytes;

 public:
  __device__ __forceinline__ Products(const SharedLayout& layout, int warpgroup)
      : layout_(layout), warpgroup_(warpgroup) {}

  __device__ __forceinline__ void start_scores(float (&scores)[kBlock / 2], int stage) const {
    const auto q = ptx::Descriptor::of(Shared::address(kLatent ? 0 : warpgroup_ * kQBytes));
    const auto k = ptx::Descriptor::of(Shared::address(layout_.keys + stage * kKBytes));
    ptx::wgmma_fence();
#pragma unroll
    for (int step = 0; step < kKeyWidth / 16; ++step) {
      const int in_panel = step % 4 * 32;
      ptx::wgmma<kType, kBlock>(scores, q + (step / 4 * kQPanelBytes + in_panel),
                                k + (step / 4 * kPanelBytes + in_panel), step > 0);
    }
    ptx::wgmma_commit();
  }

  /// Adds to `output`, or replaces it if the step opens a segment.
  __device__ __forceinline__ void start_output(float (&output)[kColumns / 2], uint32_t (&weights)[kBlock / 4],
                                               int stage, const Step& step) const {
    constexpr int kN = kColumns < 128 ? kColumns : 128;
    constexpr int kPartBytes = kN / ptx::kPanelWidth * kPanelBytes;
    const int offset = kLatent ? layout_.keys + stage * kKBytes + warpgroup_ * (kColumns / kN) * kPartBytes
                               : layout_.values + stage * kVBytes;
    const auto v = ptx::Descriptor::of(Shared::address(offset), kPanelBytes);
    ptx::pin(output);
    ptx::pin(weights);
    ptx::wgmma_fence();
#pragma unroll
    for (int k = 0; k < kBlock / 16; ++k) {
#pragma unroll
      for (int part = 0; part < kColumns / kN; ++part) {
        ptx::wgmma<kType, kN, true>(output + part * kN / 2, &weights[4 * k],
                                    v + (part * kPartBytes + k * 16 * ptx::kPanelRowBytes),
                                    k > 0 || !step.has(Step::opens_segment));
      }
    }
    ptx::wgmma_commit();
  }

 private:
  const SharedLayout& layout_;
  int warpgroup_;
};

/// Waits for the product into `accumulators`, leaving `kPending` later ones to run.
template <int kPending, int kCount>
__device__ __forceinline__ void finish_product(float (&accumulators)[kCount]) {
  ptx::wgmma_wait<kPending>();
  ptx::pin(accumulators);
}

}  // namespace lockstep::gpu::attention
