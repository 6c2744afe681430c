#include "gpu/attention/tensor_map.h"

#include <array>
#include <numeric>

#include "gpu/cuda_check.h"
#include "metadata/error.h"

namespace lockstep::gpu::attention {
namespace {

/// Smaller boxes are slower than gathering.
constexpr int kMinBoxRows = 16;

/// Looked up at run time, so that the library loads on a machine with no driver.
decltype(&cuTensorMapEncodeTiled) find_encoder() {
  void* function = nullptr;
#if CUDART_VERSION >= 12050
  const cudaError_t status =
      cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &function, 12000, cudaEnableDefault);
#else
  const cudaError_t status = cudaGetDriverEntryPoint("cuTensorMapEncodeTiled", &function, cudaEnableDefault);
#endif
  check(function == nullptr ? cudaErrorSymbolNotFound : status, "looking up cuTensorMapEncodeTiled");
  return reinterpret_cast<decltype(&cuTensorMapEncodeTiled)>(function);
}

/// Fails for strides that the copy engine cannot take, such as negative ones.
bool encode(CUtensorMap& map, const AttentionProblem& p, const Vectors& cache, int box_rows) {
  static const auto encoder = find_encoder();
  const auto wide = [](int64_t value) { return static_cast<cuuint64_t>(value); };
  const std::array sizes{wide(cache.width), wide(p.kv_heads), wide(p.page_size), wide(p.pages)};
  std::array strides{wide(cache.head_bytes), wide(cache.row_bytes), wide(cache.outer_bytes)};
  for (size_t axis = 0; axis < strides.size(); ++axis) {
    if (sizes[axis + 1] == 1) strides[axis] = 16;
    if (strides[axis] == 0) return false;
  }
  const std::array<cuuint32_t, 4> box{64, 1, static_cast<cuuint32_t>(box_rows), 1};
  const std::array<cuuint32_t, 4> steps{1, 1, 1, 1};
  return encoder(&map, CU_TENSOR_MAP_DATA_TYPE_UINT16, 4, cache.data, sizes.data(), strides.data(),
                 box.data(), steps.data(), CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
                 CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE) == CUDA_SUCCESS;
}

}  // namespace

void add_tensor_maps(Params& params) {
  const AttentionProblem& p = params.problem;
  const int block = params.policy.grid.block;
  const int box_rows = p.form == KeyForm::paged ? std::gcd(p.page_size, block) : block;
  if (p.form == KeyForm::csr || p.k.dtype == DType::e4m3 || box_rows < kMinBoxRows) return;
  if (encode(params.k_map, p, p.k, box_rows) && encode(params.v_map, p, p.v, box_rows))
    params.box_rows = box_rows;
}

}  // namespace lockstep::gpu::attention
