// Folds the parts of the rows that the attention kernel split, and finishes those rows.
#include "gpu/attention/item.cuh"
#include "gpu/overlapped_launch.cuh"
#include "gpu/ptx/convert.cuh"
#include "gpu/ptx/copy.cuh"

namespace lockstep::gpu::attention {
namespace {

constexpr int kMostColumns = 4;
constexpr int kCombineWarps = 4;
constexpr int kCombineThreads = 32 * kCombineWarps;

struct CombineParams {
  AttentionProblem problem;
  const WorkspaceHeader* header;
  Pool pool;
  int slot_width, most_rows;
  Divisor warps_per_row;
};

/// One warp folds 32 * kColumns columns of a row, reading kParts parts at a time.
template <int kColumns, int kParts>
class RowFolder {
 public:
  __device__ __forceinline__ RowFolder(const CombineParams& params, const SplitRow& row, int first_index)
      : params_(params), row_(row), index_(first_index + threadIdx.x % 32 * kColumns) {}

  /// Two batches are in flight.
  __device__ __forceinline__ void run() {
    Batch even = read(0);
#pragma unroll 1
    for (int first = 0; first < row_.parts; first += 2 * kParts) {
      Batch odd;
      if (first + kParts < row_.parts) odd = read(first + kParts);
      fold(even, row_.parts - first);
      if (first + kParts >= row_.parts) break;
      if (first + 2 * kParts < row_.parts) even = read(first + 2 * kParts);
      fold(odd, row_.parts - first - kParts);
    }
    write();
  }

 private:
  struct alignas(4 * kColumns) Columns {
    float values[kColumns];
  };

  /// What each lane has worked out for its part, for all lanes to read.
  struct alignas(16) Factors {
    float2 folds[32];
    float weighted_sums[32];
  };

  static constexpr int kAtOnce = kParts / 4;

  /// Lane n has part n's normaliser.
  struct Batch {
    Normaliser normaliser;
    Columns parts[kParts];
  };

  [[nodiscard]] __device__ __forceinline__ Batch read(int first) const {
    Batch batch;
    const int lane = threadIdx.x % 32;
    const int slot = row_.first_slot + first * row_.slot_stride;
    const int count = lesser(row_.parts - first, kParts);
    if (lane < count) batch.normaliser = params_.pool.normalisers[slot + lane * row_.slot_stride];
    const auto* from = reinterpret_cast<const char*>(params_.pool.outputs + slot * params_.slot_width +
                                                     (index_ < params_.slot_width ? index_ : 0));
    const uint32_t part_bytes = row_.slot_stride * params_.slot_width * 4U;
#pragma unroll
    for (int n = 0; n < kParts; ++n) {
      if (n % kAtOnce == 0 && n >= count) break;
      const char* part = ptx::indexed(from, lesser(n, count - 1), part_bytes);
      __builtin_assume(__isGlobal(part));
      batch.parts[n] = *reinterpret_cast<const Columns*>(part);
    }
    return batch;
  }

  /// A part's factors depend only on the maxima, so the lanes work them out side by side.
  __device__ __forceinline__ void fold(const Batch& batch, int count) {
    float through = fmaxf(total_.maximum, batch.normaliser.maximum);
#pragma unroll
    for (int distance = 1; distance < kParts; distance *= 2)
      through = fmaxf(through, __shfl_up_sync(kAllLanes, through, distance));
    const float before = __shfl_up_sync(kAllLanes, through, 1);
    Normaliser earlier{threadIdx.x % 32 == 0 ? total_.maximum : before};
    __shared__ Factors all_factors[kCombineWarps];
    Factors& factors = all_factors[threadIdx.x / 32];
    const Fold own = fold_into(earlier, batch.normaliser);
    __syncwarp();
    factors.folds[threadIdx.x % 32] = {own.earlier, own.later};
    factors.weighted_sums[threadIdx.x % 32] = batch.normaliser.sum * own.later;
    __syncwarp();
    total_.maximum = __shfl_sync(kAllLanes, through, kParts - 1);
    const uint32_t present = __ballot_sync(kAllLanes, threadIdx.x % 32 < count);
#pragma unroll
    for (int n = 0; n < kParts; ++n) {
      if (n % kAtOnce == 0 && n >= count) break;
      const Fold fold{factors.folds[n].x, factors.folds[n].y};
      total_.sum = Fold{fold.earlier, 1}(total_.sum, factors.weighted_sums[n]);
#pragma unroll
      for (int c = 0; c < kColumns; ++c) {
        if ((present >> n & 1) != 0) folded_[c] = fold(folded_[c], batch.parts[n].values[c]);
      }
    }
  }

  __device__ __forceinline__ void write() const {
    const AttentionProblem& p = params_.problem;
    const Finish finish = finish_row(p, row_.sequence, row_.head, total_);
    char* out = p.out.at(row_.sequence, row_.row, row_.head);
#pragma unroll
    for (int c = 0; c < kColumns; ++c) {
      const float value = finish(folded_[c]);
      const uint32_t rounded = p.compute_type == DType::bf16 ? ptx::narrow_pair<DType::bf16>(value, 0)
                                                             : ptx::narrow_pair<DType::f16>(value, 0);
      const int column = pooled_column(params_.pool.order, index_ + c);
      if (column < p.out.width) reinterpret_cast<uint16_t*>(out)[column] = static_cast<uint16_t>(rounded);
    }
    if (index_ == 0 && p.lse.data != nullptr) {
      *reinterpret_cast<float*>(p.lse.at(row_.sequence, row_.row, row_.head)) = finish.lse;
    }
  }

  const CombineParams& params_;
  SplitRow row_;
  int index_;  ///< Of this thread's first column in a slot.

  Normaliser total_;
  float folded_[kColumns] = {};
};

/// The compiler would put an ordinary read off until it knows that the entry is in use.
__device__ __forceinline__ SplitRow read_at_once(const SplitRow& entry) {
  SplitRow row;
  asm volatile(
      "ld.relaxed.gpu.global.v4.b32 {%0, %1, %2, %3}, [%6];\nld.relaxed.gpu.global.v2.b32 {%4, %5}, [%6 + "
      "16];"
      : "=r"(row.sequence), "=r"(row.row), "=r"(row.head), "=r"(row.parts), "=r"(row.first_slot),
        "=r"(row.slot_stride)
      : "l"(&entry)
      : "memory");
  return row;
}

template <int kColumns, int kParts>
__global__ void __launch_bounds__(kCombineThreads, 4)
    combine_kernel(const __grid_constant__ CombineParams params) {
  ptx::release_next_kernel();
  int unit = uniform(threadIdx.x / 32) * gridDim.x + blockIdx.x;
  int row = params.warps_per_row.divide(unit);
  // If the previous call used this warp's first entry, it is read along with the count, not after it.
  const bool likely = row < lesser(__ldcg(&params.header->split_rows), params.most_rows);
  ptx::wait_for_previous_kernel();
  SplitRow split = likely ? read_at_once(params.pool.rows[row]) : SplitRow{};
  const int rows = uniform(__ldcg(&params.header->split_rows));
  if (row >= rows) return;
  if (!likely) split = read_at_once(params.pool.rows[row]);
  while (true) {
    const int first_index = (unit - row * params.warps_per_row.value()) * 32 * kColumns;
    SplitRow current = split;
    current.parts = uniform(current.parts);
    unit += gridDim.x * kCombineWarps;
    row = params.warps_per_row.divide(unit);
    const bool more =
        kColumns == kMostColumns && row < rows;  // The narrower forms have a warp for each unit.
    if (more) split = params.pool.rows[row];
    RowFolder<kColumns, kParts>(params, current, first_index).run();
    if (!more) return;
  }
}

}  // namespace

void launch_combine(const Params& params, bool sits_beside, Stream stream) {
  const AttentionProblem& p = params.problem;
  const int64_t rows = lesser<int64_t>(int64_t{p.tokens} * p.heads, params.policy.pool_slots / 2);
  const int64_t most_blocks = int64_t{params.policy.workers} * (sits_beside ? 1 : 4);
  const auto warps_for = [&](int columns) { return rows * ceil_div(p.out.width, 32 * columns); };
  const auto fits = [&](int columns) { return warps_for(columns) <= most_blocks * kCombineWarps; };
  // Few rows have many parts, and want many warps that each read far ahead.
  const int columns = fits(1) ? 1 : fits(2) ? 2 : kMostColumns;
  const int64_t blocks = greater(lesser<int64_t>(warps_for(columns), params.policy.workers),
                                 lesser(ceil_div<int64_t>(warps_for(columns), kCombineWarps), most_blocks));
  const CombineParams combine{p,
                              params.header,
                              params.pool,
                              shape_of(head_class_of(p)).value_width,
                              static_cast<int>(rows),
                              Divisor(ceil_div(p.out.width, 32 * columns))};
  launch_overlapped(columns == 1   ? combine_kernel<1, 32>
                    : columns == 2 ? combine_kernel<2, 16>
                                   : combine_kernel<kMostColumns, 8>,
                    {dim3(blocks), kCombineThreads}, stream, combine);
}

}  // namespace lockstep::gpu::attention
