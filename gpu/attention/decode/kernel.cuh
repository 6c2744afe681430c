// The decode kernel: for tiles of few rows, where the time is that of reading the cache and of starting up.
#pragma once

#include "gpu/attention/decode/accumulator.cuh"
#include "gpu/attention/decode/loader.cuh"
#include "gpu/attention/decode/scorer.cuh"
#include "gpu/attention/scheduler.cuh"
#include "gpu/overlapped_launch.cuh"

namespace lockstep::gpu::attention {
namespace decode {

/// The planning warp.
template <class M>
__device__ __forceinline__ void plan(Params params) {
  M& m = M::get();
  Guess guess(params, m.lengths, Guess::Role::planner_or_loader);
  if (guess.is_open()) m.lengths.stand_in(params.problem);
  RingPosition slot;
#pragma unroll 1
  while (true) {
    Scheduler scheduler(params);
#pragma unroll 1
    for (int parity = 0;; parity ^= 1) {
      Item& item = m.items[slot.index];
      m.item_channels[slot.index].empty.wait(slot.parity ^ 1);
      scheduler.find(item);
      arrive_as_warp(m.item_channels[slot.index].full);
      slot.advance(M::kItemSlots);
      guess.wait_for_inputs();
      if (!guess.holds()) break;
      if constexpr (M::kLatent) ptx::release_next_kernel();
      scheduler.settle();
      if (uniform(item.rows.size()) == 0) return;
      m.next_item_wanted.wait(parity);
      scheduler.claim();
    }
  }
}

/// Compiled twice, once knowing that the call is ordinary: these warps' instructions bound a small call.
template <class M>
__device__ __forceinline__ void plan_or_load(const Params& params, const Params& given, int warp) {
  if (warp == 0) return plan<M>(params);
  Loader<M>(params, given, warp - 1).run();
}

/// The next kernel is the one that folds. With 128 registers, one of its blocks fits beside each of these,
/// and is placed at once. The latent form leaves no room, and holds it back until idle SMs are free.
template <class M>
__global__ void __maxnreg__(M::kLatent ? 168 : 128) decode_kernel(const __grid_constant__ Params given) {
  Params params = given;
  params.problem.tail_lens = params.problem.mask_indptr = {};
  params.policy.grid.block = M::kBlock;
  params.policy.tile_rows = M::kRows;
  const int warp = uniform(threadIdx.x / 32);
  const bool guesses = CopiedLengths::hold(params);

  if constexpr (!M::kLatent) ptx::release_next_kernel();
  if (warp == 3) M::get().init(threadIdx.x % 32);
  if (threadIdx.x == kGroupThreads) prefetch_tensor_maps(given);
  if (!guesses) ptx::wait_for_previous_kernel();
  if (guesses && warp >= 8) M::get().lengths.refresh(params.problem);
  __syncthreads();
  if (warp <= kLoaders && params.ordinary) {
    as_ordinary(params.problem, params.policy);
    plan_or_load<M>(params, given, warp);
  } else if (warp <= kLoaders) {
    params.ordinary = false;
    plan_or_load<M>(params, given, warp);
  } else if (warp >= 8) {
    Accumulator<M>(params).run();
  } else if (warp >= 4) {
    Scorer<M>(params).run();
  }
}

template <class M>
void launch(const Params& params, Stream stream) {
  static_assert(sizeof(M) <= 227 << 10);
  launch_overlapped(decode_kernel<M>, {dim3(params.policy.workers), kThreads, sizeof(M)}, stream, params);
}

}  // namespace decode

template <HeadClass kClass, DType kType>
void launch_decode(const Params& params, Stream stream) {
  constexpr int kMost = most_decode_rows(kClass);
  constexpr int kFewest = fewest_decode_rows(kClass, kType);
  if (params.problem.k.dtype == DType::e4m3) {
    decode::launch<decode::Memory<kClass, kType, true, kMost>>(params, stream);
  } else if (params.policy.tile_rows == kMost) {
    decode::launch<decode::Memory<kClass, kType, false, kMost>>(params, stream);
  } else {
    decode::launch<decode::Memory<kClass, kType, false, kFewest>>(params, stream);
  }
}

}  // namespace lockstep::gpu::attention
