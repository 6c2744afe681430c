// The chunked form's first kernel. A warpgroup takes one chunk of one key head, and multiplies q and k once.
// It then fills the tables of up to four value heads: warp w weights row w of blocks, and inverts column w.
#include "gpu/gated_delta/chunk_table.cuh"
#include "gpu/gated_delta/panel.cuh"

namespace lockstep::gated_delta::kernels {
namespace {

constexpr int kBlocksPerMultiprocessor = 4;
constexpr int kHeadsAtOnce = kWarpgroup / kWarp;

using Diagonal = float[kBlock][kBlock + 4];

/// Takes the place of the panels once they are multiplied.
struct Scratch {
  /// In fp16: the weighted overlaps below the diagonal, and inverses on it. Heads alternate between the two.
  ptx::Block blocks[2][kTriangleBlocks][kWarp];
  Diagonal diagonals[kBlocks];
};

struct Norms {
  float q[kChunk], k[kChunk];
};

struct alignas(16) HeadWeights {
  float sums[kChunk];     ///< Of log2_decay.
  float weights[kChunk];  ///< Beta times k's norm factor.
};

__device__ __forceinline__ void store(StoredBlock& to, const ptx::Block& block) {
#pragma unroll
  for (int quarter = 0; quarter < 4; ++quarter) to.pairs[quarter][lane()] = block.pairs[quarter];
}

__device__ __forceinline__ void store_diagonal(const Accumulators& product, int warp, float* diagonal) {
#pragma unroll
  for (int i = 0; i < 32; ++i) {
    const bool can_be_diagonal = i / 4 % 2 == i / 2 % 2;
    if (can_be_diagonal && column_of(i) == kBlock * warp + row_of(i)) diagonal[column_of(i)] = product[i];
  }
}

/// The products that a key head's value heads share, with each row multiplied by its norm factor.
struct Products {
  Accumulators overlaps = {};  ///< Minus k k^T.
  Accumulators scores = {};    ///< q k^T.

  template <DType kType>
  __device__ __forceinline__ void compute(const Problem& p, const Panel* q, const Panel* k, int warp,
                                          Norms& norms) {
    Accumulators squares = {};
#pragma unroll 1
    for (int i = 0; i * kPanelWidth < p.k.width; ++i) {
      ptx::wgmma_fence();
#pragma unroll
      for (int step = 0; step < kBlocks; ++step) {
        ptx::wgmma<kType, kChunk>(squares, q[i].columns(step), q[i].columns(step), true);
        ptx::wgmma<kType, kChunk>(scores, q[i].columns(step), k[i].columns(step), true);
        ptx::wgmma<kType, kChunk>(overlaps, k[i].columns(step), k[i].columns(step), true);
      }
      ptx::wgmma_commit();
      ptx::wgmma_wait<0>();
      ptx::pin(squares);
      ptx::pin(scores);
      ptx::pin(overlaps);
    }
    store_diagonal(squares, warp, norms.q);
    store_diagonal(overlaps, warp, norms.k);
    __syncwarp();
    float& norm = (lane() < kBlock ? norms.q : norms.k)[kBlock * warp + lane() % kBlock];
    norm = (lane() < kBlock ? p.scale : 1) * norm_factor(p, norm);
    __syncthreads();
#pragma unroll
    for (int i = 0; i < 32; ++i) {
      overlaps[i] *= -norms.k[kBlock * warp + row_of(i)];
      scores[i] *= norms.q[kBlock * warp + row_of(i)];
    }
  }
};

/// A token's gates for one head.
class FetchedGates {
 public:
  __device__ __forceinline__ FetchedGates(const Problem& p, const Span& chunk, int token, int head) {
    const auto fetch = [&](const TokenArray& array) {
      return array ? fetch_number(array.dtype, array.data,
                                  array.index(chunk, min(token, chunk.length - 1), head))
                   : 0;
    };
    g_ = fetch(p.g);
    a_log_ = fetch(p.a_log);
    dt_bias_ = fetch(p.dt_bias);
    beta_ = fetch(p.beta);
  }
  [[nodiscard]] __device__ __forceinline__ float log2_decay(const Problem& p) const {
    return gated_delta::log2_decay(p, widen_number(p.g.dtype, g_), widen_number(p.a_log.dtype, a_log_),
                                   widen_number(p.dt_bias.dtype, dt_bias_));
  }
  [[nodiscard]] __device__ __forceinline__ float strength(const Problem& p) const {
    return gated_delta::strength(p, widen_number(p.beta.dtype, beta_));
  }

 private:
  uint32_t g_, a_log_, dt_bias_, beta_;
};

/// Step 1 for one head, by one warp. A lane has tokens `lane` and `lane` + 32. The weights are still bare
/// betas.
__device__ __forceinline__ void sum_gates(const Problem& p, const Span& chunk, int head, HeadWeights& own) {
  const FetchedGates gates[2] = {{p, chunk, lane(), head}, {p, chunk, lane() + kWarp, head}};
  float first_half = 0;
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const int t = lane() + half * kWarp;
    float sum = t < chunk.length ? gates[half].log2_decay(p) : 0;
#pragma unroll
    for (int distance = 1; distance < kWarp; distance *= 2) {
      const float earlier = __shfl_up_sync(kAllLanes, sum, distance);
      if (lane() >= distance) sum += earlier;
    }
    own.sums[t] = half == 0 ? sum : sum + first_half;
    own.weights[t] = t < chunk.length ? gates[half].strength(p) : 0;
    first_half = __shfl_sync(kAllLanes, sum, kWarp - 1);
  }
}

__device__ __forceinline__ void apply_norms(const Norms& norms, HeadWeights& own, ChunkFactors& factors) {
  const float last = own.sums[kChunk - 1];
#pragma unroll
  for (int t = lane(); t < kChunk; t += kWarp) {
    factors.set(t, own.sums[t], last, norms.q[t], norms.k[t], own.weights[t]);
    own.weights[t] *= norms.k[t];
  }
  if (lane() == 0) factors.decay = exact::ex2(last);
  if (lane() < 3) factors.padding[lane()] = 0;
}

/// Step 2 and the scores, for the warp's row of blocks. The overlaps on the diagonal stay in fp32.
template <DType kType>
__device__ __forceinline__ void weigh_row(const Products& products, int warp, const HeadWeights& own,
                                          Diagonal& diagonal, ptx::Block (*blocks)[kWarp],
                                          ChunkTable& table) {
  const float row_sums[2] = {own.sums[kBlock * warp + row_of(0)], own.sums[kBlock * warp + row_of(2)]};
#pragma unroll
  for (int j = 0; j < kBlocks; ++j) {
    if (j > warp) break;
    const ByColumn<8> sums(own.sums + j * kBlock);
    const ByColumn<8> weights(own.weights + j * kBlock);
    float overlaps[8];
    float scores[8];
#pragma unroll
    for (int e = 0; e < 8; ++e) {
      const int i = 8 * j + e;
      const float weight = exact::ex2(row_sums[e / 2 % 2] - sums[e]) * weights[e];
      overlaps[e] = products.overlaps[i] * weight;
      scores[e] = products.scores[i] * weight;
    }
    if (j == warp) {
#pragma unroll
      for (int e = 0; e < 8; ++e) {
        if (column_of(e) > row_of(e)) scores[e] = 0;
        diagonal[row_of(e)][column_of(e)] = overlaps[e];
      }
    } else {
      blocks[triangle_index(warp, j)][lane()] = ptx::narrow_block<DType::f16>(overlaps);
    }
    store(table.scores[triangle_index(warp, j)], ptx::narrow_block<kType>(scores));
  }
  __syncwarp();
}

/// Forward substitution, with a lane for each column. It reads the block below its diagonal only.
__device__ __forceinline__ void invert_diagonal(Diagonal& diagonal, float (&inverse)[8]) {
  int c = lane() % kBlock;
  asm volatile("" : "+r"(c));  // Or the identity's column would stay in registers from head to head.
  float column[kBlock];
#pragma unroll
  for (int i = 0; i < kBlock; ++i) {
    column[i] = i == c ? 1 : 0;
    uint4 quad{};
#pragma unroll
    for (int j = 0; j < i; ++j) {
      if (j % 4 == 0) quad = ptx::load_shared_16(ptx::shared_address(&diagonal[i][j]));
      const uint32_t overlap[4] = {quad.x, quad.y, quad.z, quad.w};
      column[i] = fmaf(__uint_as_float(overlap[j % 4]), column[j], column[i]);
    }
  }
  __syncwarp();
  if (lane() < kBlock) {
#pragma unroll
    for (int i = 0; i < kBlock; ++i) diagonal[i][c] = column[i];
  }
  __syncwarp();
#pragma unroll
  for (int e = 0; e < 8; ++e) inverse[e] = diagonal[row_of(e)][column_of(e)];
}

/// The blocks below the warp's diagonal one. They are found transposed, so that each stays a left operand.
template <DType kType>
__device__ __forceinline__ void invert_column(int warp, const ptx::Block (*blocks)[kWarp],
                                              ChunkTable& table) {
  ptx::Block column[kBlocks];
  column[0] = ptx::transpose(blocks[triangle_index(warp, warp)][lane()]);
#pragma unroll
  for (int down = 1; down < kBlocks; ++down) {
    const int i = warp + down;
    if (i >= kBlocks) break;
    float sum[8] = {};
#pragma unroll
    for (int j = 0; j < down; ++j) {
      ptx::multiply_by_transpose(sum, column[j], blocks[triangle_index(i, warp + j)][lane()]);
    }
    float inverse[8] = {};
    ptx::multiply_by_transpose(inverse, ptx::narrow_block<DType::f16>(sum),
                               blocks[triangle_index(i, i)][lane()]);
    column[down] = ptx::narrow_block<DType::f16>(inverse);
    store(table.inverse[triangle_index(i, warp)], ptx::transpose(ptx::narrow_block<kType>(inverse)));
  }
}

template <DType kType>
__global__ void __launch_bounds__(kWarpgroup, kBlocksPerMultiprocessor)
    prepare_kernel(const __grid_constant__ Problem p, ChunkTable* tables) {
  __shared__ Norms norms;
  __shared__ HeadWeights heads[kHeadsAtOnce];
  ptx::release_next_kernel();
  // The last chunks go first, so that the scan finds the first ones in the L2 cache.
  const int task = static_cast<int>(gridDim.x - 1 - blockIdx.x);
  const int slot = task / p.key_heads;
  const int key_head = task % p.key_heads;
  const int earlier_heads = static_cast<int>(blockIdx.y) * kHeadsAtOnce;
  const int first_head = key_head * p.group + earlier_heads;
  const int count = min(kHeadsAtOnce, p.group - earlier_heads);
  const Span chunk = p.batch.chunk_in(slot);
  if (chunk.length == 0) return ptx::wait_for_previous_kernel();
  tables += int64_t{slot} * p.heads + first_head;

  const int panels = ceil_div(p.k.width, kPanelWidth);
  Panel* q = aligned_shared<Panel>();
  Panel* k = q + panels;
#pragma unroll 1
  for (int i = 0; i < panels; ++i) {
    Pieces(p.q, chunk, key_head).load(q[i], i * kPanelWidth);
    Pieces(p.k, chunk, key_head).load(k[i], i * kPanelWidth);
  }
  ptx::commit_copies();
  const int warp = warp_number();

  if (warp < count) sum_gates(p, chunk, first_head + warp, heads[warp]);
  ptx::wait_copies<0>();
  ptx::fence_async_proxy();
  __syncthreads();

  Products products;
  products.compute<kType>(p, q, k, warp, norms);
  if (warp < count) apply_norms(norms, heads[warp], tables[warp].factors);
  __syncthreads();

  Scratch& scratch = *aligned_shared<Scratch>();
#pragma unroll 1
  for (int i = 0; i < count; ++i) {
    ptx::Block(*blocks)[kWarp] = scratch.blocks[i % 2];
    weigh_row<kType>(products, warp, heads[i], scratch.diagonals[warp], blocks, tables[i]);
    float inverse[8];
    invert_diagonal(scratch.diagonals[warp], inverse);
    blocks[triangle_index(warp, warp)][lane()] = ptx::narrow_block<DType::f16>(inverse);
    store(tables[i].inverse[triangle_index(warp, warp)], ptx::narrow_block<kType>(inverse));
    __syncthreads();
    invert_column<kType>(warp, blocks, tables[i]);
  }
  ptx::wait_for_previous_kernel();
}

}  // namespace

void enqueue_prepare(const Problem& p, ChunkTable* tables, gpu::Stream stream) {
  const int panel_bytes = 2 * ceil_div(p.k.width, kPanelWidth) * kPanelBytes;
  const int shared_bytes = greater<int>(panel_bytes, sizeof(Scratch)) + kPanelAlignment;
  const auto kernel = p.v.dtype == DType::bf16 ? prepare_kernel<DType::bf16> : prepare_kernel<DType::f16>;
  gpu::launch_overlapped(
      kernel,
      {dim3(p.batch.slots() * p.key_heads, ceil_div(p.group, kHeadsAtOnce)), kWarpgroup, shared_bytes},
      stream, p, tables);
}

}  // namespace lockstep::gated_delta::kernels
