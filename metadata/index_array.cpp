#include "metadata/index_array.h"

#include "metadata/error.h"
#include "metadata/tensor.h"

namespace lockstep {
namespace {

IndexArray indices(const Tensor& tensor, const char* name, int rank, int64_t size) {
  if (!tensor) return {};
  require(is_index(tensor.dtype), "{} has type {}; it must be int32 or int64", name, name_of(tensor.dtype));
  if (tensor.rank() != rank) {
    refuse("{} has shape {}; it must have {} dimension(s)", name, to_string(tensor.shape), rank);
  }
  if (size != kAnySize && tensor.shape[0] != size) {
    refuse("{} has shape {}; its first size must be {}", name, to_string(tensor.shape), size);
  }
  if (rank == 2 && tensor.shape[1] > 1 && tensor.strides[1] != 1) {
    refuse("{} has strides {}; its rows must be contiguous", name, to_string(tensor.strides));
  }
  return {tensor.data, tensor.strides[0], tensor.dtype == DType::i64, true};
}

}  // namespace

IndexArray index_list(const Tensor& tensor, const char* name, int64_t size) {
  return indices(tensor, name, 1, size);
}

IndexArray index_matrix(const Tensor& tensor, const char* name, int64_t rows) {
  return indices(tensor, name, 2, rows);
}

}  // namespace lockstep
