// In the latent form, passes a block's weights and row states from the first computing warpgroup to the
// second.
#pragma once

#include "gpu/attention/softmax.cuh"
#include "gpu/ptx/copy.cuh"

namespace lockstep::gpu::attention {

template <int kBlock>
struct Handover {
  using Weights = typename Softmax<kBlock>::Weights;
  Shared shared;

  __device__ __forceinline__ void send(const Weights& weights, const Softmax<kBlock>& softmax) const {
    ptx::named_sync<2 * kWarpgroup>(kWeightsEmpty);
#pragma unroll
    for (int i = 0; i < kBlock / 16; ++i) {
      ptx::store_shared_16(place_of_weights(i),
                           {weights[4 * i], weights[4 * i + 1], weights[4 * i + 2], weights[4 * i + 3]});
    }
#pragma unroll
    for (int h = 0; h < 2; ++h) {
      const Normaliser row{softmax.open[h].maximum, row_sum(softmax.open[h].sum)};
      if (threadIdx.x % 4 == 0) place_of_row(h) = row;
    }
    ptx::named_arrive<2 * kWarpgroup>(kWeightsFull);
  }

  /// Leaves `softmax` as if it had taken the block, with the whole of each sum in the first lane.
  __device__ __forceinline__ void receive(Weights& weights, Softmax<kBlock>& softmax,
                                          const Step& step) const {
    if (step.has(Step::opens_segment)) softmax.open_segment();
    bool raised = step.has(Step::opens_segment);
    ptx::named_sync<2 * kWarpgroup>(kWeightsFull);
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
      const Normaliser row = place_of_row(h);
      raised |= row.maximum != softmax.open[h].maximum;
      softmax.shrink[h] = rescale(softmax.open[h].maximum, row.maximum);
      softmax.open[h] = {row.maximum, threadIdx.x % 4 == 0 ? row.sum : 0.0F};
    }
    softmax.raised = __any_sync(kAllLanes, raised);
    ptx::named_arrive<2 * kWarpgroup>(kWeightsEmpty);
  }

  /// Where a thread's weights 4i to 4i + 3 pass to the same thread of the other warpgroup.
  [[nodiscard]] __device__ __forceinline__ uint32_t place_of_weights(int i) const {
    return Shared::address(shared.layout.values +
                           (i * kWarpgroup + threadIdx.x % kWarpgroup) * sizeof(uint4));
  }
  [[nodiscard]] __device__ __forceinline__ Normaliser& place_of_row(int h) const {
    return shared.control().shared_rows[h * kThinRows + threadIdx.x % kWarpgroup / 4];
  }
};

}  // namespace lockstep::gpu::attention
