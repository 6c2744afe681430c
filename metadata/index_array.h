// Read-only int32 or int64 indices, in a form that a kernel can take by value.
#pragma once

#include <cstdint>

#include "metadata/portable.h"

namespace lockstep {

struct Tensor;

struct IndexArray {
  const void* data = nullptr;
  int64_t stride = 0;  ///< In elements, between entries of a list or rows of a matrix.
  bool wide = false;
  bool present = false;

  LOCKSTEP_HD explicit operator bool() const { return present; }
  [[nodiscard]] LOCKSTEP_HD int64_t at(int64_t row, int64_t column) const {
#ifdef __CUDA_ARCH__
    // Without a branch, several reads can be in flight together.
    const int32_t* words = static_cast<const int32_t*>(address(row, column));
    const int32_t top = words[wide ? 1 : 0];
    return int64_t{wide ? top : top >> 31} << 32 | static_cast<uint32_t>(words[0]);
#else
    const void* entry = address(row, column);
    return wide ? *static_cast<const int64_t*>(entry) : *static_cast<const int32_t*>(entry);
#endif
  }
  [[nodiscard]] LOCKSTEP_HD const void* address(int64_t row, int64_t column) const {
    return static_cast<const int32_t*>(data) + (row * stride + column) * (wide ? 2 : 1);
  }
  LOCKSTEP_HD int64_t operator[](int64_t i) const { return at(i, 0); }
};

/// Stands for any size in index_list and index_matrix.
inline constexpr int64_t kAnySize = -1;

/// Checks that `tensor` is a list of `size` indices. An absent tensor gives an absent array.
IndexArray index_list(const Tensor& tensor, const char* name, int64_t size = kAnySize);

/// Checks that `tensor` is a matrix of indices with `rows` contiguous rows.
IndexArray index_matrix(const Tensor& tensor, const char* name, int64_t rows = kAnySize);

}  // namespace lockstep
