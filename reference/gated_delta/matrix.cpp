#include "reference/gated_delta/matrix.h"

#include "reference/gated_delta/heads.h"

namespace lockstep::gated_delta::reference {

Matrix::Matrix(int height, int width)
    : MatrixView{nullptr, height, width, round_up(width, hopper::kPanel)},
      values_(static_cast<size_t>(height) * stride) {
  data = values_.data();
}

Matrix load_rows(const TokenArray& array, const Span& span, int head) {
  Matrix rows(span.length, array.width);
  for (int t = 0; t < span.length; ++t) load_vector(array, span, t, head, rows[t]);
  return rows;
}

void store_rows(const TokenArray& array, const Span& span, int head, const MatrixView& rows) {
  for (int t = 0; t < span.length; ++t) store_vector(array, span, t, head, rows[t]);
}

Matrix transposed(const MatrixView& matrix) {
  Matrix result(matrix.columns, matrix.rows);
  for (int r = 0; r < matrix.rows; ++r) {
    for (int c = 0; c < matrix.columns; ++c) result[c][r] = matrix[r][c];
  }
  return result;
}

hopper::LeftOperand left_operand(DType type, const MatrixView& matrix) {
  hopper::LeftOperand operand;
  operand.resize(type, matrix.rows, matrix.columns);
  std::vector<float> row(matrix.columns);
  for (int r = 0; r < matrix.rows; ++r) {
    with_type(type, [&](auto fixed) {
      for (int c = 0; c < matrix.columns; ++c) row[c] = round_to(fixed(), matrix[r][c]);
    });
    operand.set_row(r, row);
  }
  return operand;
}

hopper::RightOperand right_operand(DType type, const MatrixView& matrix) {
  std::vector<uint16_t> bits(static_cast<size_t>(matrix.rows) * matrix.columns);
  std::vector<const char*> rows(matrix.rows);
  for (int r = 0; r < matrix.rows; ++r) {
    uint16_t* row = bits.data() + int64_t{r} * matrix.columns;
    with_type(type, [&](auto fixed) {
      for (int c = 0; c < matrix.columns; ++c) row[c] = narrow(fixed(), matrix[r][c]);
    });
    rows[r] = reinterpret_cast<const char*>(row);
  }
  hopper::RightOperand operand;
  operand.set_rows(type, type, rows, matrix.columns);
  return operand;
}

void accumulate(const hopper::LeftOperand& a, const hopper::RightOperand& b, Matrix& c) {
  hopper::multiply(a, {0, c.rows}, b, c.data, c.stride);
}

Matrix product(DType type, const MatrixView& a, const MatrixView& b) {
  Matrix result(a.rows, b.columns);
  accumulate(left_operand(type, a), right_operand(type, b), result);
  return result;
}

}  // namespace lockstep::gated_delta::reference
