#include "backend/rows.h"

#include "gpu/rows/launch.h"
#include "metadata/error.h"

namespace lockstep {

void run_rows(const rows::Operation& operation, Device device, const ErrorFlag* flag, gpu::Stream stream) {
  if (device == Device::cpu) {
    if (flag != nullptr) rows::check_on_host(operation);
    rows::run_on_host(operation);
  } else if constexpr (gpu::kBuilt) {
    gpu::launch_rows(operation, flag != nullptr ? flag->record() : nullptr, stream);
  } else {
    throw DeviceError(gpu::unusable_reason());
  }
}

Vectors head_vectors(const Tensor& tensor, const char* name, Device device) {
  constexpr int64_t kMaxSize = 1 << 20;
  require(tensor.present, "{} is missing", name);
  require(tensor.device == device, "{} is on {}, but the other tensors are on {}", name,
          name_of(tensor.device), name_of(device));
  if (tensor.rank() != 3 || tensor.shape[1] > kMaxSize || tensor.shape[2] > kMaxSize ||
      tensor.shape[2] == 0) {
    refuse("{} has shape {}; it must be [tokens, heads, size], with a size from 1 to {}", name,
           to_string(tensor.shape), kMaxSize);
  }
  if (tensor.strides[2] != 1 && tensor.shape[2] > 1 && tensor.elements() > 0) {
    refuse("{} has strides {}; its last axis must be contiguous", name, to_string(tensor.strides));
  }
  const int size = size_of(tensor.dtype);
  return {tensor.as<char>(),        tensor.strides[0] * size,          0,
          tensor.strides[1] * size, static_cast<int>(tensor.shape[2]), tensor.dtype};
}

void require_rows(int64_t rows, const char* what) {
  require(rows <= rules::kMaxInt, "{} is {}; it must fit in int32", what, rows);
}

}  // namespace lockstep
