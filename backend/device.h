// Tensors on a device that is chosen at run time.
#pragma once

#include "gpu/runtime.h"

namespace lockstep {

/// The GPU if there is a usable one.
inline Device default_device() { return gpu::available() ? Device::cuda : Device::cpu; }

inline Tensor zeros_on(Device device, DType dtype, const Extents& shape) {
  return device == Device::cuda ? gpu::zeros(dtype, shape) : Tensor::zeros(dtype, shape);
}

/// `tensor` itself if it is on `device` or absent, else a contiguous copy there.
inline Tensor to_device(Device device, const Tensor& tensor) {
  if (!tensor || tensor.device == device) return tensor;
  return device == Device::cuda ? gpu::upload(tensor) : gpu::download(tensor);
}

}  // namespace lockstep
