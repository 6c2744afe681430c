// DLPack's table of C functions, through which recent PyTorch releases describe a tensor in nanoseconds.
#pragma once

#include "metadata/tensor.h"
#include "tools/python/bindings/binding.h"

namespace lockstep::python {

/// Sets `view`, and `gpu_ordinal` for a CUDA tensor. False if there is no table, or the tensor is of a kind
/// that Lockstep lacks.
bool view_through_dlpack(nb::handle tensor, Tensor& view, int& gpu_ordinal);

}  // namespace lockstep::python
