#include "tools/python/bindings/torch.h"

#include <nanobind/ndarray.h>

#include <array>

#include "metadata/error.h"
#include "tools/python/bindings/dlpack.h"

namespace lockstep::python {
namespace {

struct NamedType {
  nb::handle object;
  DType dtype;
};

const auto& known_types() {
  static const auto types = [] {
    const auto named = [](DType dtype, const char* name = nullptr) {
      return NamedType{nb::getattr(Torch::get().module, name != nullptr ? name : name_of(dtype)), dtype};
    };
    return std::array{named(DType::bf16), named(DType::i32), named(DType::i64),
                      named(DType::f32),  named(DType::f16), named(DType::e4m3),
                      named(DType::f64),  named(DType::u8),  named(DType::u8, "bool")};
  }();
  return types;
}

Extents extents_from(nb::handle tuple, const char* name) {
  const auto rank = static_cast<size_t>(PyTuple_Size(tuple.ptr()));
  require(rank <= Extents::kMaxRank, "{} has {} dimensions; the limit is {}", name, rank, Extents::kMaxRank);
  std::array<int64_t, Extents::kMaxRank> values{};
  for (size_t i = 0; i < rank; ++i) values[i] = PyLong_AsLongLong(PyTuple_GetItem(tuple.ptr(), i));
  return Extents(std::span(values.data(), rank));
}

DType dtype_from(nb::handle dtype, const char* name) {
  for (const NamedType& known : known_types()) {
    if (dtype.is(known.object)) return known.dtype;
  }
  refuse("{} has type {}, which Lockstep does not support", name, nb::str(dtype).c_str());
}

Device device_of(nb::handle tensor, const char* name) {
  const Torch& torch = Torch::get();
  if (tensor.attr(torch.is_cuda).is(Py_True)) return Device::cuda;
  if (tensor.attr(torch.is_cpu).is(Py_True)) return Device::cpu;
  refuse("{} is on {}; it must be on cpu or cuda", name, device_name(tensor).c_str());
}

}  // namespace

const Torch& Torch::get() {
  static const auto* const torch = new Torch;  // Never destroyed: the interpreter is gone by then.
  return *torch;
}

nb::handle torch_dtype(DType dtype) {
  return std::ranges::find(known_types(), dtype, &NamedType::dtype)->object;
}

nb::tuple to_tuple(const Extents& extents) {
  auto tuple = nb::steal<nb::tuple>(PyTuple_New(extents.rank()));
  for (int i = 0; i < extents.rank(); ++i) PyTuple_SetItem(tuple.ptr(), i, PyLong_FromLongLong(extents[i]));
  return tuple;
}

Tensor tensor_from(nb::handle object, const char* name, int& gpu_ordinal) {
  if (object.is_none()) return {};
  const Torch& torch = Torch::get();
  if (!nb::isinstance(object, torch.tensor_type)) {
    refuse("{} has type {}; it must be a torch.Tensor", name, nb::inst_name(object).c_str());
  }
  Tensor tensor;
  tensor.present = true;
  if (view_through_dlpack(object, tensor, gpu_ordinal)) return tensor;
  tensor.device = device_of(object, name);
  if (tensor.device == Device::cuda) gpu_ordinal = nb::cast<int>(object.attr(torch.get_device)());
  tensor.dtype = dtype_from(nb::getattr(object, torch.dtype), name);
  tensor.shape = extents_from(nb::getattr(object, torch.shape), name);
  tensor.strides = extents_from(object.attr(torch.stride)(), name);
  tensor.data = reinterpret_cast<void*>(nb::cast<uintptr_t>(object.attr(torch.data_ptr)()));
  return tensor;
}

nb::object to_torch(const Tensor& tensor, int gpu_ordinal) {
  if (!tensor) return nb::none();
  const bool on_gpu = tensor.device == Device::cuda;
  const nb::handle type = torch_dtype(tensor.dtype);
  if (tensor.elements() == 0) {
    const nb::object device = on_gpu ? nb::cast(gpu_ordinal) : nb::cast("cpu");
    return Torch::get().module.attr("empty")(to_tuple(tensor.shape), nb::arg("dtype") = type,
                                             nb::arg("device") = device);
  }
  // Not every PyTorch release takes fp8 over DLPack, so the memory crosses as bytes.
  size_t last = 0;
  for (int axis = 0; axis < tensor.rank(); ++axis) last += (tensor.shape[axis] - 1) * tensor.strides[axis];
  const nb::capsule owner(new Tensor(tensor), [](void* kept) noexcept { delete static_cast<Tensor*>(kept); });
  const nb::object bytes = nb::cast(nb::ndarray<nb::pytorch, uint8_t>(
      tensor.data, {(last + 1) * size_of(tensor.dtype)}, owner, {}, nb::dtype<uint8_t>(),
      on_gpu ? nb::device::cuda::value : nb::device::cpu::value, on_gpu ? gpu_ordinal : 0));
  return bytes.attr("view")(type).attr("as_strided")(to_tuple(tensor.shape), to_tuple(tensor.strides));
}

}  // namespace lockstep::python
