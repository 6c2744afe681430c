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
      is_cuda{"is_cuda"}, new_empty{"new_empty"}, shape{"shape"}, stride{"stride"};

  static const Torch& get();
};

nb::handle torch_dtype(DType dtype);

inline nb::str device_name(nb::handle tensor) { return nb::str(nb::handle(nb::getattr(tensor, "device"))); }

/// Takes torch.bool as uint8. Refuses, under `name`, a type that Lockstep lacks.
DType dtype_from(nb::handle dtype, const char* name);

/// A view that is valid while `object` lives. None gives an absent tensor. Refusals use `name`.
Tensor tensor_from(nb::handle object, const char* name);

/// Uninitialised memory from PyTorch's allocator, on the device of the tensor `like`.
nb::object new_empty(nb::handle like, DType dtype, const Extents& shape);

/// A PyTorch tensor that shares the memory and keeps its owner. Absent gives None.
nb::object to_torch(const Tensor& tensor, int gpu_ordinal = 0);

}  // namespace lockstep::python
