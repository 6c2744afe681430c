// In the latent form, passes a block's weights and row states from the first computing warpgroup to the
// second.
#pragma once

#include "gpu/attention/softmax.cuh"
#include "gpu/ptx/copy.cuh"
#include "gpu/ptx/wgmma.cuh"

namespace lockstep::gpu::attention {

/// The weights take the place of the stage's rotary keys, which only the scores need.
template <int kBlock>
struct Handover {
  using Weights = typename Softmax<kBlock>::Weights;
  int stage;

  __device__ __forceinline__ void send(const Weights& weights, const Softmax<kBlock>& softmax) const {
    ptx::named_sync<kWarpgroup>(kScoresDone);
#pragma unroll
    for (int i = 0; i < kBlock / 16; ++i) {
      ptx::store_shared_16(place_of_weights(i),
                           {weights[4 * i], weights[4 * i + 1], weights[4 * i + 2], weights[4 * i + 3]});
    }
    state() = {softmax.open[0], softmax.open[1]};
    ptx::named_arrive<2 * kWarpgroup>(kWeightsFull + stage);
  }

  /// Leaves `softmax` as if it had taken the block, but for `closed`.
  __device__ __forceinline__ void receive(Weights& weights, Softmax<kBlock>& softmax) const {
    bool raised = false;
    ptx::named_sync<2 * kWarpgroup>(kWeightsFull + stage);
    const State sent = state();
#pragma unroll
    for (int i = 0; i < kBlock / 16; ++i) {
      const uint4 four = ptx::load_shared_16(place_of_weights(i));
      weights[4 * i] = four.x;
      weights[4 * i + 1] = four.y;
      weights[4 * i + 2] = four.z;
      weights[4 * i + 3] = four.w;
    }
#pragma unroll
    for (int h = 0; h < 2; ++h) {
      raised |= sent.rows[h].maximum != softmax.open[h].maximum;
      softmax.shrink[h] = rescale(softmax.open[h].maximum, sent.rows[h].maximum);
      softmax.open[h] = sent.rows[h];
    }
    softmax.raised = __any_sync(kAllLanes, raised);
  }

  struct alignas(16) State {
    Normaliser rows[2];
  };

  /// Where a thread's weights 4i to 4i + 3 pass to the same thread of the other warpgroup.
  [[nodiscard]] __device__ __forceinline__ uint32_t place_of_weights(int i) const {
    return Shared::address(geometry_of(HeadClass::latent).k_at(stage + 1) - kBlock * ptx::kPanelRowBytes +
                           (i * kWarpgroup + threadIdx.x % kWarpgroup) * sizeof(uint4));
  }
  /// In the second half of a warp's scratch. There are as many stages as warpgroups.
  [[nodiscard]] __device__ __forceinline__ State& state() const {
    char* scratch = Shared::base() + geometry_of(HeadClass::latent).scratch_at(stage, threadIdx.x / 32 % 4);
    return reinterpret_cast<State*>(scratch)[32 + threadIdx.x % 32];
  }
};
static_assert(geometry_of(HeadClass::latent).layout(kThinRows).stages == 2);

}  // namespace lockstep::gpu::attention
