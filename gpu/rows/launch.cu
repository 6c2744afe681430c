#include <bit>

#include "gpu/cuda_check.h"
#include "gpu/metadata/reporter.cuh"
#include "gpu/ptx/barrier.cuh"
#include "gpu/rows/launch.h"

namespace lockstep::gpu {
namespace {

constexpr int kThreads = 256;

/// 2^lanes_log2 neighbouring lanes of a warp share a row.
template <class Op>
__global__ void __launch_bounds__(kThreads, 4)
    rows_kernel(const __grid_constant__ Op op, int lanes_log2, Reporter reporter) {
  ptx::release_next_kernel();  // Attention follows a store, and can plan meanwhile.
  const int64_t i = (int64_t{blockIdx.x} * kThreads + threadIdx.x) >> lanes_log2;
  const bool exists = i < op.rows();
  const typename Op::Row row = exists ? op.row(i, reporter) : typename Op::Row{};
  __syncwarp();  // A merge in place overwrites the LSE that the row's other lanes read.
  if (!exists) return;
  const int lanes = 1 << lanes_log2;
#pragma unroll 1
  for (int j = static_cast<int>(threadIdx.x) & (lanes - 1); j < op.pieces(); j += lanes) op.piece(row, j);
}

}  // namespace

void launch_rows(const rows::Operation& operation, rules::ViolationRecord* flag, Stream stream) {
  std::visit(
      [&]<class Op>(const Op& op) {
        if (op.rows() == 0 || op.pieces() == 0) return;
        const int lanes_log2 = std::bit_width(std::min<unsigned>(op.pieces(), 32) - 1);
        const auto blocks = static_cast<unsigned>(ceil_div<int64_t>(op.rows() << lanes_log2, kThreads));
        logged(rows_kernel<Op>)<<<blocks, kThreads, 0, stream>>>(op, lanes_log2, Reporter{flag});
        check(cudaGetLastError(), "launching a kernel over rows");
      },
      operation);
}

}  // namespace lockstep::gpu
