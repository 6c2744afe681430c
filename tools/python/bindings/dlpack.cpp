#include "tools/python/bindings/dlpack.h"

#include <nanobind/ndarray.h>

#include "tools/python/bindings/torch.h"

namespace lockstep::python {
namespace {

/// The layout that DLPack's major version 1 fixes.
struct ExchangeTable {
  uint32_t major, minor;
  const void* older_table;
  std::array<void (*)(), 3> owning_functions;
  int (*describe)(void* tensor, nb::dlpack::dltensor* description);
};

const ExchangeTable* find_table() {
  constexpr const char* kCapsule = "dlpack_exchange_api";
  const nb::object capsule = nb::getattr(Torch::get().tensor_type, "__dlpack_c_exchange_api__", nb::none());
  if (PyCapsule_IsValid(capsule.ptr(), kCapsule) == 0) return nullptr;
  const auto* table = static_cast<const ExchangeTable*>(PyCapsule_GetPointer(capsule.ptr(), kCapsule));
  return table->major == 1 && table->describe != nullptr ? table : nullptr;
}

struct TypeCode {
  nb::dlpack::dtype code;
  DType dtype;
};

constexpr auto kTypeCodes = std::to_array<TypeCode>({{{4, 16, 1}, DType::bf16},
                                                     {{0, 32, 1}, DType::i32},
                                                     {{0, 64, 1}, DType::i64},
                                                     {{2, 32, 1}, DType::f32},
                                                     {{2, 16, 1}, DType::f16},
                                                     {{10, 8, 1}, DType::e4m3}});

}  // namespace

bool view_through_dlpack(nb::handle tensor, Tensor& view, int& gpu_ordinal) {
  static const ExchangeTable* const table = find_table();
  if (table == nullptr) return false;
  nb::dlpack::dltensor found;
  if (table->describe(tensor.ptr(), &found) != 0) {
    PyErr_Clear();
    return false;
  }
  const auto* type = std::ranges::find(kTypeCodes, found.dtype, &TypeCode::code);
  const bool on_gpu = found.device.device_type == nb::device::cuda::value;
  const bool on_cpu = found.device.device_type == nb::device::cpu::value;
  if (type == kTypeCodes.end() || !(on_gpu || on_cpu) || found.ndim > Extents::kMaxRank) return false;
  view.data = static_cast<char*>(found.data) + found.byte_offset;
  view.dtype = type->dtype;
  view.device = on_gpu ? Device::cuda : Device::cpu;
  view.shape = Extents(std::span(found.shape, found.ndim));
  view.strides = Extents(std::span(found.strides, found.ndim));
  if (on_gpu) gpu_ordinal = found.device.device_id;
  return true;
}

}  // namespace lockstep::python
