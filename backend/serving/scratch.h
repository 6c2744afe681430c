// Memory that is used again and again.
#pragma once

#include <vector>

#include "backend/device.h"

namespace lockstep {

/// It only grows, and keeps the blocks that it outgrew, because a captured graph may still use them.
class Scratch {
 public:
  /// A contiguous tensor with any contents. It allocates only if no earlier one was as large.
  Tensor get(Device device, DType dtype, const Extents& shape) {
    const int64_t bytes = byte_size(dtype, shape);
    const int64_t held = blocks_.empty() ? 0 : blocks_.back().bytes();
    if (blocks_.empty() || bytes > held)
      blocks_.push_back(zeros_on(device, DType::u8, {std::max(bytes, 2 * held)}));
    Tensor tensor = Tensor::view(blocks_.back().data, dtype, shape, device);
    tensor.owner = blocks_.back().owner;
    return tensor;
  }

 private:
  std::vector<Tensor> blocks_;
};

}  // namespace lockstep
