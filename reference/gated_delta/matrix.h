// fp32 matrices, and their products as the tensor cores compute them.
#pragma once

#include "metadata/gated_delta/problem.h"
#include "reference/hopper/matrix_product.h"

namespace lockstep::gated_delta::reference {

/// A view of rows that lie `stride` apart.
struct MatrixView {
  float* data = nullptr;
  int rows = 0, columns = 0, stride = 0;

  float* operator[](int row) const { return data + int64_t{row} * stride; }
  [[nodiscard]] MatrixView block(int row, int column, int height, int width) const {
    return {(*this)[row] + column, height, width, stride};
  }
};

/// Zeros at first. Rows are padded to whole panels, as the result of a product must be.
class Matrix : public MatrixView {
 public:
  Matrix(int height, int width);
  Matrix(Matrix&&) = default;

 private:
  hopper::AlignedVector<float> values_;
};

/// One head's vectors for the tokens of a span, as rows.
Matrix load_rows(const TokenArray& array, const Span& span, int head);
void store_rows(const TokenArray& array, const Span& span, int head, const MatrixView& rows);

Matrix transposed(const MatrixView& matrix);

// Operands, rounded to bf16 or fp16.
hopper::LeftOperand left_operand(DType type, const MatrixView& matrix);
hopper::RightOperand right_operand(DType type, const MatrixView& matrix);

/// c += a b.
void accumulate(const hopper::LeftOperand& a, const hopper::RightOperand& b, Matrix& c);

/// a b, with both rounded to `type`.
Matrix product(DType type, const MatrixView& a, const MatrixView& b);

}  // namespace lockstep::gated_delta::reference
