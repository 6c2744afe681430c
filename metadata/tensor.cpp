#include "metadata/tensor.h"

#include <fmt/format.h>

#include <cstdlib>
#include <cstring>
#include <new>

#include "metadata/error.h"

namespace lockstep {
namespace {

Extents contiguous_strides(const Extents& shape) {
  Extents strides = shape;
  int64_t step = 1;
  for (int axis = shape.rank() - 1; axis >= 0; --axis) {
    strides[axis] = step;
    step *= shape[axis];
  }
  return strides;
}

/// Packs the part of `from` at `source` that axes `axis` and later span. Returns the end of what it wrote.
char* pack(const Tensor& from, const char* source, int axis, char* target) {
  const int64_t size = size_of(from.dtype);
  const bool innermost_run = axis == from.rank() - 1 && from.strides[axis] == 1;
  if (axis == from.rank() || innermost_run) {
    const int64_t bytes = innermost_run ? from.shape[axis] * size : size;
    std::memcpy(target, source, bytes);
    return target + bytes;
  }
  for (int64_t i = 0; i < from.shape[axis]; ++i) {
    target = pack(from, source + i * from.strides[axis] * size, axis + 1, target);
  }
  return target;
}

}  // namespace

const char* name_of(DType type) {
  constexpr std::array kNames{"bfloat16", "float16", "float8_e4m3fn", "float32",
                              "float64",  "int32",   "int64",         "uint8"};
  return kNames.at(static_cast<size_t>(type));
}

const char* name_of(Device device) { return device == Device::cpu ? "cpu" : "cuda"; }

Extents::Extents(std::span<const int64_t> values) : rank_(static_cast<int>(values.size())) {
  require(values.size() <= kMaxRank, "a tensor has {} dimensions; the limit is {}", values.size(), kMaxRank);
  std::copy(values.begin(), values.end(), values_.begin());
}

std::string to_string(const Extents& extents) {
  return fmt::format("[{}]", fmt::join(extents.begin(), extents.end(), ", "));
}

int64_t byte_size(DType dtype, const Extents& shape) {
  int64_t bytes = size_of(dtype);
  bool empty = false;
  for (const int64_t size : shape) {
    empty |= size == 0;
    if (size < 0 || __builtin_mul_overflow(bytes, std::max<int64_t>(size, 1), &bytes)) {
      refuse("shape {} is not a possible size", to_string(shape));
    }
  }
  return empty ? 0 : bytes;
}

Tensor Tensor::zeros(DType dtype, const Extents& shape) {
  void* memory = std::calloc(std::max<int64_t>(byte_size(dtype, shape), 1), 1);
  if (memory == nullptr) throw std::bad_alloc();
  Tensor tensor = view(memory, dtype, shape);
  tensor.owner = std::shared_ptr<void>(memory, std::free);
  return tensor;
}

Tensor Tensor::view(void* data, DType dtype, const Extents& shape, Device device) {
  return {data, dtype, device, true, shape, contiguous_strides(shape), nullptr};
}

bool Tensor::is_contiguous() const {
  const Extents packed = contiguous_strides(shape);
  for (int axis = 0; axis < rank(); ++axis) {
    if (shape[axis] > 1 && strides[axis] != packed[axis]) return elements() == 0;
  }
  return true;
}

Tensor Tensor::slice(int axis, int64_t begin, int64_t end) const {
  require(0 <= begin && begin <= end && end <= shape[axis], "slice [{}, {}) is outside an axis of size {}",
          begin, end, shape[axis]);
  Tensor part = *this;
  part.data = as<char>() + begin * strides[axis] * size_of(dtype);
  part.shape[axis] = end - begin;
  return part;
}

Tensor Tensor::reshape(const Extents& new_shape) const {
  if (!is_contiguous() || byte_size(dtype, new_shape) != bytes()) {
    refuse("shape {} with strides {} cannot be viewed as {}", to_string(shape), to_string(strides),
           to_string(new_shape));
  }
  Tensor reshaped = *this;
  reshaped.shape = new_shape;
  reshaped.strides = contiguous_strides(new_shape);
  return reshaped;
}

Tensor Tensor::transpose(int a, int b) const {
  Tensor swapped = *this;
  std::swap(swapped.shape[a], swapped.shape[b]);
  std::swap(swapped.strides[a], swapped.strides[b]);
  return swapped;
}

Tensor Tensor::clone() const {
  if (!present) return {};
  require(device == Device::cpu, "clone needs a host tensor");
  Tensor copy = zeros(dtype, shape);
  if (elements() > 0) pack(*this, as<char>(), 0, copy.as<char>());
  return copy;
}

}  // namespace lockstep
