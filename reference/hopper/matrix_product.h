// A tensor-core matrix product on bf16 or fp16 operands, from vector instructions. Every element has the bits
// of matrix_chain. The calling thread must be in the default floating-point environment.
#pragma once

#include <algorithm>
#include <cstdint>
#include <new>
#include <span>
#include <vector>

#include "metadata/attention/keys.h"

namespace lockstep::hopper {

inline constexpr int kLineBytes = 64;

/// Keeps vector loads within cache lines.
template <class T>
struct LineAllocator {
  using value_type = T;
  static constexpr std::align_val_t kLine{kLineBytes};
  T* allocate(size_t count) { return static_cast<T*>(::operator new(count * sizeof(T), kLine)); }
  void deallocate(T* memory, size_t /*count*/) { ::operator delete(memory, kLine); }
  bool operator==(const LineAllocator&) const = default;
};

template <class T>
using AlignedVector = std::vector<T, LineAllocator<T>>;

/// Columns are computed in panels of this many.
inline constexpr int kPanel = 32;

/// A [rows, depth] operand, with the exponents that the steps need.
struct LeftOperand {
  DType type = DType::bf16;
  int depth = 0;  ///< Padded to whole steps.
  AlignedVector<float> values;
  AlignedVector<uint32_t> exponents;

  /// Leaves the contents unspecified.
  void resize(DType operand_type, int rows, int min_depth);
  /// `row_values` are values of `type`. The rest of the row becomes zero.
  void set_row(int row, std::span<const float> row_values);
};

/// A [depth, columns] operand, read from vectors of `width` elements of bf16, fp16 or e4m3, which are widened
/// exactly to `type`. A null vector is zeros.
struct RightOperand {
  DType type = DType::bf16;
  int depth = 0, columns = 0;  ///< Padded to whole steps and panels.
  AlignedVector<float> values;
  AlignedVector<uint32_t> exponents;
  AlignedVector<int32_t> transposed;  ///< Scratch for set_columns.

  /// Each vector is a row, as V is in P V.
  void set_rows(DType operand_type, DType stored, std::span<const char* const> vectors, int width);
  /// Each vector is a column, as K is in Q K^T. `width` is a multiple of 4.
  void set_columns(DType operand_type, DType stored, std::span<const char* const> vectors, int width);
};

/// Vectors that the caller will read next. One head's lie too far apart for the processor to foresee them.
struct Upcoming {
  std::span<const char* const> vectors;
  int bytes = 0;

  /// GCC would drop a call to a function that only prefetches.
  [[gnu::always_inline]] void prefetch(size_t first, size_t count) const {
    for (size_t i = first; i < std::min(first + count, vectors.size()); ++i) {
      if (vectors[i] == nullptr) continue;
      for (int at = 0; at < bytes; at += kLineBytes) __builtin_prefetch(vectors[i] + at, 0, 2);
      __builtin_prefetch(vectors[i] + bytes - 1, 0, 2);
    }
  }
};

/// c[row][column] += sum over k of a[row][first_k + k] * b[k][column], as a chain of steps in rising k, for
/// `rows` of a and c. Rows of c are `c_stride` >= b.columns apart. It prefetches `upcoming` as it goes.
void multiply(const LeftOperand& a, Range rows, const RightOperand& b, float* c, int c_stride,
              int first_k = 0, const Upcoming& upcoming = {});

}  // namespace lockstep::hopper
