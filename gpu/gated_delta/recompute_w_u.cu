// Step 4 of the chunked form alone. A warpgroup takes one chunk of one value head, 64 columns at a time.
#include "gpu/gated_delta/panel.cuh"
#include "gpu/gated_delta/verdict.cuh"

namespace lockstep::gated_delta::kernels {
namespace {

struct Shared {
  Panel inverse, operand, result;
  float factors[2][kChunk];  ///< Of k and of v.
};

/// The warp's rows of the inverse, without the columns past the chunk's end.
__device__ __forceinline__ void load_inverse(const Panel& panel, int warp, int tokens,
                                             ptx::Block (&blocks)[kBlocks]) {
#pragma unroll
  for (int b = 0; b < kBlocks; ++b) {
    blocks[b] = ptx::load_block<false>(panel.block<false>(warp, b));
#pragma unroll
    for (int e = 0; e < 8; ++e) {
      if (column_of(8 * b + e) >= tokens) blocks[b].pairs[e / 2] &= e % 2 == 0 ? 0xffff0000 : 0xffff;
    }
  }
}

/// Multiplies the pieces that this thread loaded by their tokens' factors.
template <DType kType>
__device__ __forceinline__ void scale_rows(const Pieces& pieces, const Panel& panel, const float* factors) {
  pieces.for_each(panel, 0, [&](uint32_t address, const uint4* /*source*/, bool /*exists*/, int token) {
    const uint4 piece = ptx::load_shared_16(address);
    float values[8];
#pragma unroll
    for (int e = 0; e < 8; ++e)
      values[e] = ptx::element<kType>({piece.x, piece.y, piece.z, piece.w}, e) * factors[token];
    const ptx::Block scaled = ptx::narrow_block<kType>(values);
    ptx::store_shared_16(address, {scaled.pairs[0], scaled.pairs[1], scaled.pairs[2], scaled.pairs[3]});
  });
}

template <DType kType>
__global__ void __launch_bounds__(kWarpgroup)
    recompute_kernel(const __grid_constant__ WuProblem p, const Verdict verdict) {
  if (verdict.forbids_writing()) return;
  Shared& shared = *aligned_shared<Shared>();
  const int head = static_cast<int>(blockIdx.x % p.heads);
  const Span chunk = p.batch.chunk_in(static_cast<int>(blockIdx.x / p.heads));
  if (chunk.length == 0) return;

  Pieces(p.inverse, chunk, head).load(shared.inverse, 0);
  ptx::commit_copies();
  if (const int t = static_cast<int>(threadIdx.x); t < kChunk) {
    const float beta = t < chunk.length ? entry(p.beta, chunk, t, head) : 0;
    shared.factors[0][t] = t < chunk.length ? beta * exponential(entry(p.g_cumsum, chunk, t, head)) : 0;
    shared.factors[1][t] = beta;
  }
  ptx::wait_copies<0>();
  __syncthreads();
  const int warp = warp_number();
  ptx::Block inverse[kBlocks];
  load_inverse(shared.inverse, warp, chunk.length, inverse);

  for (int side = 0; side < 2; ++side) {
    const TokenArray& input = side == 0 ? p.k : p.v;
    const Pieces from(input, chunk, side == 0 ? head / p.group : head);
    const Pieces to(side == 0 ? p.w : p.u, chunk, head);
    for (int column = 0; column < input.width; column += kPanelWidth) {
      from.load(shared.operand, column);
      ptx::commit_copies();
      ptx::wait_copies<0>();
      scale_rows<kType>(from, shared.operand, shared.factors[side]);
      ptx::fence_async_proxy();
      __syncthreads();
      Accumulators product;
      ptx::wgmma_fence();

#pragma unroll
      for (int b = 0; b < kBlocks; ++b) {
        ptx::wgmma<kType, kPanelWidth, true>(product, inverse[b].pairs, shared.operand.rows(b), b > 0);
      }
      ptx::wgmma_commit();
      ptx::wgmma_wait<0>();
      ptx::pin(product);
#pragma unroll
      for (int b = 0; b < kBlocks; ++b) {
        ptx::store_block<false>(shared.result.block<false>(warp, b),
                                ptx::narrow_block<kType>(product + 8 * b));
      }
      __syncthreads();
      to.store(shared.result, column);
    }
  }
}

}  // namespace

Fault recompute_w_u(const WuProblem& p, const Queue& queue) {
  const Verdict verdict = enqueue_check({.batch = p.batch}, queue);
  if (p.batch.slots() > 0) {
    const auto kernel =
        p.v.dtype == DType::bf16 ? recompute_kernel<DType::bf16> : recompute_kernel<DType::f16>;
    gpu::launch_overlapped(kernel,
                           {dim3(p.batch.slots() * p.heads), kWarpgroup, sizeof(Shared) + kPanelAlignment},
                           queue.stream, p, verdict);
  }
  return await(verdict, queue);
}

}  // namespace lockstep::gated_delta::kernels
