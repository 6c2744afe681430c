// The recurrent form. A warp keeps 16 columns of one head's state in registers for the whole sequence, so a
// decode step reads and writes each state once and is bound by memory.

#include "gpu/gated_delta/recurrent_check.cuh"
#include "gpu/gated_delta/recurrent_state.cuh"

namespace lockstep::gated_delta::kernels {
namespace {

static_assert(kMaxBlockColumns == kWarpgroup / kWarp * kWarpColumns);

constexpr int kBlocksPerMultiprocessor = 4;
constexpr int kTokensAhead = 3;

struct Plan {
  int block_columns;
  bool own_check;   ///< There is no check kernel.
  bool prefetches;  ///< A block asks for its state first of all, perhaps while the previous kernel runs.
  Verdict verdict;
};

struct Place {
  Span span;
  int state_row;
};

/// The block's sequence. Three lanes load an index each, so that the loads overlap.
__device__ __forceinline__ Place place_of_block(const Problem& p) {
  const int n = static_cast<int>(blockIdx.z);
  if (!p.state_indices && !p.batch.cu_seqlens) return {p.batch.sequence(n), n};
  const IndexArray& array = lane() == 2 ? p.state_indices : p.batch.cu_seqlens;
  const int64_t index = array ? array[n + (lane() == 1 ? 1 : 0)] : n;
  const int64_t first = __shfl_sync(kAllLanes, index, 0);
  const int64_t end = __shfl_sync(kAllLanes, index, 1);
  return {p.batch.cu_seqlens ? p.batch.between(first, end) : p.batch.sequence(n),
          p.usable_row(__shfl_sync(kAllLanes, index, 2))};
}

/// It leaves nothing stale in the L1 cache.
__device__ __forceinline__ int guess_row(const Problem& p) {
  const IndexArray& rows = p.state_indices;
  if (!rows) return static_cast<int>(blockIdx.z);
  const int64_t low_word = blockIdx.z * rows.stride * (rows.wide ? 2 : 1);
  return p.usable_row(__ldcg(static_cast<const int32_t*>(rows.data) + low_word));
}

__device__ __noinline__ void report_fault(const Problem& p, const Verdict& verdict) {
  const Fault fault = fault_of_block(find_fault(p, {static_cast<int>(threadIdx.x), kWarpgroup}));
  if (threadIdx.x == 0) verdict.report(0, fault);
}

template <int kRows, bool kByColumns, bool kVectorGates>
__global__ void __launch_bounds__(kWarpgroup, kRows <= 128 ? kBlocksPerMultiprocessor : 2)
    recurrent_kernel(const __grid_constant__ Plan plan, const __grid_constant__ Problem p) {
  __shared__ StagedToken<kRows> staged[2];
  ptx::release_next_kernel();
  const int warp = warp_number();
  const int first_column = static_cast<int>(blockIdx.x) * plan.block_columns;
  const Slice slice{static_cast<int>(blockIdx.y), first_column,
                    min(first_column + plan.block_columns, p.v.width)};
  const bool has_columns = first_column + warp * kWarpColumns < slice.end_column;
  const bool reports = plan.own_check && (blockIdx.x | blockIdx.y | blockIdx.z) == 0;
  Stager<kRows, kVectorGates> stager(p, slice, warp);
  StateTile<kRows, kByColumns> state(p, slice);

  QuickCheck check;

  // The state's row may still be changing, but a wrong guess only wastes the hint.
  if (plan.prefetches) prefetch_state<kByColumns>(p, slice, guess_row(p));
  // A check kernel has already waited for the inputs.
  if (plan.own_check) ptx::wait_for_previous_kernel();
  const auto [span, row] = place_of_block(p);
  stager.skip(span.first);
  if (span.length > 0) stager.fetch();
  state.load(p.initial_state, row, slice.head);
  if (plan.own_check) check.fetch_gates(p);

#pragma unroll 1
  for (int ahead = 0; ahead < min(kTokensAhead, span.length - 1); ++ahead) stager.prefetch(ahead);
  if (span.length > 0) stager.stage(span, 0, staged[0]);
  if (__syncthreads_or(plan.own_check ? check.finds_fault(p, warp) : plan.verdict.forbids_writing()) != 0) {
    if (reports) report_fault(p, plan.verdict);
    return;
  }
  if (reports && threadIdx.x == 0) plan.verdict.report(0, kNoFault);

#pragma unroll 1
  for (int t = 0; t < span.length; ++t) {
    const bool more = t + 1 < span.length;
    if (t + 1 + kTokensAhead < span.length) stager.prefetch(kTokensAhead);
    if (more) stager.fetch();
    if (has_columns) {
      const Quad o = state.template step<kVectorGates>(staged[t % 2]);
      if (state.writes_output()) store_quad(p.o, p.o.index(span, t, slice.head) + state.column(), o);
    }
    if (!more) break;
    stager.stage(span, t + 1, staged[(t + 1) % 2]);
    __syncthreads();
  }
  state.store(p.final_state, p.state_row(static_cast<int>(blockIdx.z)), slice.head);
}

template <int kRows>
auto kernel_for(const Problem& p) {
  if (p.gk || p.gv || p.beta.width > 1) {
    return p.value_first ? recurrent_kernel<kRows, true, true> : recurrent_kernel<kRows, false, true>;
  }
  return p.value_first ? recurrent_kernel<kRows, true, false> : recurrent_kernel<kRows, false, false>;
}

/// Whether all the blocks fit on the device at once.
bool is_one_wave(const Problem& p, int block_columns) {
  const int64_t blocks = int64_t{p.batch.sequences} * p.heads * ceil_div(p.v.width, block_columns);
  return blocks <= kBlocksPerMultiprocessor * gpu::device_info().multiprocessors;
}

}  // namespace

Fault recurrent(const Problem& p, const Queue& queue) {
  const bool own_check = QuickCheck::suits(p);
  // Narrow blocks finish sooner, and wide ones keep more memory in flight.
  const bool narrow = is_one_wave(p, kMaxBlockColumns / 2);
  const int columns = narrow ? kMaxBlockColumns / 2 : kMaxBlockColumns;
  // As measured, asking for the state early pays, except in a single wave of wide blocks.
  const bool prefetches = narrow || !is_one_wave(p, columns);
  const Plan plan{columns, own_check, prefetches,
                  own_check ? open_verdict(queue, 1) : enqueue_check(p, queue)};
  if (p.batch.sequences > 0) {
    const dim3 blocks(ceil_div(p.v.width, plan.block_columns), p.heads, p.batch.sequences);
    const int rows = padded_key_size(p.k.width);
    const auto kernel =
        rows == 64 ? kernel_for<64>(p) : (rows == 128 ? kernel_for<128>(p) : kernel_for<256>(p));
    gpu::launch_overlapped(kernel, {blocks, kWarpgroup}, queue.stream, plan, p);
  }
  return await(plan.verdict, queue);
}

}  // namespace lockstep::gated_delta::kernels
