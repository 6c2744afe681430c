// PyTorch tensors, reached through their Python attributes, so that one build serves every PyTorch release.
#pragma once

#include "metadata/tensor.h"
#include "tools/python/bindings/binding.h"

namespace lockstep::python {

/// The objects and names that calls need, looked up once.
struct Torch {
  nb::module_ module = nb::module_::import_("torch");
  nb::object tensor_type = module.attr("Tensor");
  nb::str data_ptr{"data_ptr"}, dtype{"dtype"}, get_device{"get_device"}, is_cpu{"is_cpu"},
      is_cuda{"is_cuda"}, shape{"shape"}, stride{"stride"};

  static const Torch& get();
};

nb::handle torch_dtype(DType dtype);

inline nb::str device_name(nb::handle tensor) { return nb::str(nb::handle(nb::getattr(tensor, "device"))); }

/// A view that is valid while `object` lives. None gives an absent tensor. Refusals use `name`.
/// `gpu_ordinal` is set for a CUDA tensor.
Tensor tensor_from(nb::handle object, const char* name, int& gpu_ordinal);
inline Tensor tensor_from(nb::handle object, const char* name) {
  int gpu_ordinal = 0;
  return tensor_from(object, name, gpu_ordinal);
}

nb::tuple to_tuple(const Extents& extents);

/// A PyTorch tensor that shares the memory and keeps its owner. Absent gives None.
nb::object to_torch(const Tensor& tensor, int gpu_ordinal = 0);

}  // namespace lockstep::python
