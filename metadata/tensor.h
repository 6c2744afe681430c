// A strided array in host or device memory.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <initializer_list>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "metadata/dtype.h"

namespace lockstep {

enum class Device : uint8_t { cpu, cuda };

const char* name_of(Device device);

/// Sizes or strides, outermost first.
class Extents {
 public:
  static constexpr int kMaxRank = 5;

  Extents() = default;
  explicit Extents(std::span<const int64_t> values);
  Extents(std::initializer_list<int64_t> values) : Extents(std::span(values.begin(), values.size())) {}

  [[nodiscard]] int rank() const { return rank_; }
  /// A negative axis counts from the end.
  int64_t operator[](int axis) const { return values_[axis < 0 ? axis + rank_ : axis]; }
  int64_t& operator[](int axis) { return values_[axis < 0 ? axis + rank_ : axis]; }
  [[nodiscard]] const int64_t* begin() const { return values_.data(); }
  [[nodiscard]] const int64_t* end() const { return values_.data() + rank_; }
  bool operator==(const Extents&) const = default;

 private:
  std::array<int64_t, kMaxRank> values_{};
  int rank_ = 0;
};

/// As "[2, 3]".
std::string to_string(const Extents& extents);

/// The bytes of a contiguous array. Refuses a negative size and an overflow.
int64_t byte_size(DType dtype, const Extents& shape);

/// Copies share their memory, which lives as long as `owner` does. A default tensor is absent.
struct Tensor {
  void* data = nullptr;
  DType dtype = DType::u8;
  Device device = Device::cpu;
  bool present = false;
  Extents shape;
  Extents strides;  ///< In elements.
  std::shared_ptr<void> owner;

  /// Contiguous zeros in host memory.
  static Tensor zeros(DType dtype, const Extents& shape);
  /// A contiguous view of the caller's memory.
  static Tensor view(void* data, DType dtype, const Extents& shape, Device device = Device::cpu);
  /// A one-dimensional host copy of `values`, whose elements have the size of `dtype`.
  template <class T>
  static Tensor of(DType dtype, const std::vector<T>& values) {
    Tensor tensor = zeros(dtype, {static_cast<int64_t>(values.size())});
    std::copy(values.begin(), values.end(), tensor.as<T>());
    return tensor;
  }

  explicit operator bool() const { return present; }
  [[nodiscard]] int rank() const { return shape.rank(); }
  [[nodiscard]] int64_t elements() const { return byte_size(DType::u8, shape); }
  [[nodiscard]] int64_t bytes() const { return byte_size(dtype, shape); }
  [[nodiscard]] bool is_contiguous() const;
  template <class T>
  [[nodiscard]] T* as() const {
    return static_cast<T*>(data);
  }

  /// A view of indices [begin, end) of one axis.
  [[nodiscard]] Tensor slice(int axis, int64_t begin, int64_t end) const;
  /// A view of a contiguous tensor with another shape.
  [[nodiscard]] Tensor reshape(const Extents& new_shape) const;
  /// A view with two axes exchanged.
  [[nodiscard]] Tensor transpose(int a, int b) const;
  /// A contiguous copy of a host tensor.
  [[nodiscard]] Tensor clone() const;
};

}  // namespace lockstep
