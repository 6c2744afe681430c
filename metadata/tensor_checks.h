// Checks of an argument's size, shape, type and device. Each refusal names the argument and its value.
#pragma once

#include <limits>

#include "metadata/error.h"
#include "metadata/tensor.h"

namespace lockstep {

/// `value` as an int, unless it is above `limit`.
inline int count(int64_t value, const char* what, int64_t limit = std::numeric_limits<int32_t>::max()) {
  require(value <= limit, "{} is {}; the limit is {}", what, value, limit);
  return static_cast<int>(value);
}

/// `tensor`, unless it is absent, must be on `device`, where the argument named `leader` is.
inline void require_device(const Tensor& tensor, const char* name, Device device, const char* leader) {
  require(!tensor || tensor.device == device, "{} is on {}, but {} is on {}", name, name_of(tensor.device),
          leader, name_of(device));
}

inline void require_shape(const Tensor& tensor, const char* name, const Extents& shape) {
  if (tensor.shape != shape) {
    refuse("{} has shape {}; it must be {}", name, to_string(tensor.shape), to_string(shape));
  }
}

inline void require_type(const Tensor& tensor, const char* name, DType type) {
  require(tensor.dtype == type, "{} has type {}; it must be {}", name, name_of(tensor.dtype), name_of(type));
}

}  // namespace lockstep
