// Folds the parts of the rows that the attention kernel split, and finishes those rows.
#include "gpu/attention/item.cuh"
#include "gpu/overlapped_launch.cuh"
#include "gpu/ptx/convert.cuh"

namespace lockstep::gpu::attention {
namespace {

constexpr int kCombineThreads = 128;

struct CombineParams {
  AttentionProblem problem;
  const WorkspaceHeader* header;
  Pool pool;
  int slot_width, most_rows;
};

/// One warp folds 32 * kColumns columns of a row, reading kParts parts at a time.
template <int kColumns, int kParts>
class RowFolder {
 public:
  __device__ __forceinline__ RowFolder(const CombineParams& params, const SplitRow& row, int first_index)
      : params_(params), row_(row), index_(first_index + threadIdx.x % 32 * kColumns) {}

  __device__ __forceinline__ void run() {
    Batch next = read(0);
#pragma unroll 1
    for (int first = 0; first < row_.parts; first += kParts) {
      const Batch batch = next;
      if (first + kParts < row_.parts) next = read(first + kParts);
      fold(batch);
    }
    write();
  }

 private:
  struct alignas(4 * kColumns) Columns {
    float values[kColumns];
  };

  /// Lane n has part n's normaliser. Parts past the last are empty.
  struct Batch {
    Normaliser normaliser;
    Columns parts[kParts];
  };

  [[nodiscard]] __device__ __forceinline__ Batch read(int first) const {
    Batch batch{};
    const int lane = threadIdx.x % 32;
    const int slot = row_.first_slot + first * row_.slot_stride;
    if (lane < kParts && first + lane < row_.parts)
      batch.normaliser = params_.pool.normalisers[slot + lane * row_.slot_stride];
    const float* from = params_.pool.outputs + int64_t{slot} * params_.slot_width + index_;
    const int64_t stride = int64_t{row_.slot_stride} * params_.slot_width;
    const int count = index_ < params_.slot_width ? row_.parts - first : 0;
#pragma unroll
    for (int n = 0; n < kParts; ++n) {
      if (n < count) batch.parts[n] = *reinterpret_cast<const Columns*>(from + n * stride);
    }
    return batch;
  }

  /// A part's factors depend only on the maxima, so the lanes work them out side by side.
  __device__ __forceinline__ void fold(const Batch& batch) {
    float through = fmaxf(total_.maximum, batch.normaliser.maximum);
#pragma unroll
    for (int distance = 1; distance < kParts; distance *= 2)
      through = fmaxf(through, __shfl_up_sync(kAllLanes, through, distance));
    const float before = __shfl_up_sync(kAllLanes, through, 1);
    Normaliser earlier{threadIdx.x % 32 == 0 ? total_.maximum : before};
    const Fold own = fold_into(earlier, batch.normaliser);
    total_.maximum = __shfl_sync(kAllLanes, through, kParts - 1);
#pragma unroll
    for (int n = 0; n < kParts; ++n) {
      const Fold fold{__shfl_sync(kAllLanes, own.earlier, n), __shfl_sync(kAllLanes, own.later, n)};
      total_.sum = fold(total_.sum, __shfl_sync(kAllLanes, batch.normaliser.sum, n));
#pragma unroll
      for (int c = 0; c < kColumns; ++c) folded_[c] = fold(folded_[c], batch.parts[n].values[c]);
    }
  }

  __device__ __forceinline__ void write() const {
    const AttentionProblem& p = params_.problem;
    const Finish finish = finish_row(p, row_.sequence, row_.head, total_);
    char* out = p.out.at(row_.sequence, row_.row, row_.head);
#pragma unroll
    for (int c = 0; c < kColumns; c += 2) {
      const float first = finish(folded_[c]);
      const float second = finish(folded_[lesser(c + 1, kColumns - 1)]);
      const uint32_t pair = p.compute_type == DType::bf16 ? ptx::narrow_pair<DType::bf16>(first, second)
                                                          : ptx::narrow_pair<DType::f16>(first, second);
      const int column = pooled_column(index_ + c);
      using Stored = std::conditional_t<kColumns == 1, uint16_t, uint32_t>;
      if (column < p.out.width) *reinterpret_cast<Stored*>(out + 2 * column) = static_cast<Stored>(pair);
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

template <int kColumns, int kParts>
__global__ void __launch_bounds__(kCombineThreads)
    combine_kernel(const __grid_constant__ CombineParams params) {
  ptx::release_next_kernel();
  constexpr int kWarps = kCombineThreads / 32;
  const int per_row = ceil_div(params.problem.out.width, 32 * kColumns);
  int unit = blockIdx.x * kWarps + threadIdx.x / 32;
  int row = unit / per_row;
  ptx::wait_for_previous_kernel();
  // The first entry is read along with the count. It is in bounds even if it is not in use.
  SplitRow split = params.pool.rows[lesser(row, params.most_rows - 1)];
  const int rows = params.header->split_rows;
  while (row < rows) {
    const int first_index = (unit - row * per_row) * 32 * kColumns;
    const SplitRow current = split;
    unit += gridDim.x * kWarps;
    row = unit / per_row;
    if (row < rows) split = params.pool.rows[row];
    RowFolder<kColumns, kParts>(params, current, first_index).run();
  }
}

}  // namespace

void launch_combine(const Params& params, Stream stream) {
  const AttentionProblem& p = params.problem;
  const int64_t rows = lesser<int64_t>(int64_t{p.tokens} * p.heads, params.policy.pool_slots / 2);
  const CombineParams combine{p, params.header, params.pool, shape_of(head_class_of(p)).value_width,
                              static_cast<int>(rows)};
  const int64_t most_warps = int64_t{params.policy.workers} * 16;
  // Few rows have many parts, and want many warps that each read far ahead.
  const bool narrow = rows * ceil_div(p.out.width, 32) <= most_warps;
  const int64_t warps = lesser(rows * ceil_div(p.out.width, narrow ? 32 : 128), most_warps);
  launch_overlapped(narrow ? combine_kernel<1, 32> : combine_kernel<4, 8>,
                    {dim3(ceil_div<int64_t>(warps, kCombineThreads / 32)), kCombineThreads}, stream, combine);
}

}  // namespace lockstep::gpu::attention
