// Attention over two disjoint sets of keys, from each set's output and LSE.
#pragma once

#include "reference/functions.h"
#include "reference/rows/pieces.h"

namespace lockstep::rows {

/// An output and its natural-log LSE, both by token and head.
struct State {
  Vectors output, lse;
};

/// A row is one head of one token.
template <DType kType>
struct Merge {
  State a, b, merged;
  int64_t tokens = 0;
  int heads = 0;

  struct Row {
    const char *a = nullptr, *b = nullptr;  ///< Null for an empty side, whose output may hold anything.
    char *output = nullptr, *lse = nullptr;
    float weight_a = 0, weight_b = 0, merged_lse = -INFINITY;
  };

  [[nodiscard]] LOCKSTEP_HD int64_t rows() const { return tokens * heads; }
  [[nodiscard]] LOCKSTEP_HD int pieces() const { return ceil_div(a.output.width, kPiece); }

  template <class Reporter>
  LOCKSTEP_HD Row row(int64_t i, Reporter& /*reporter*/) const {
    const auto token = static_cast<uint32_t>(i) / heads;
    const int64_t head = i - int64_t{token} * heads;
    const float lse_a = load_float(DType::f32, a.lse.at(token, 0, head), 0);
    const float lse_b = load_float(DType::f32, b.lse.at(token, 0, head), 0);
    Row row{fabsf(lse_a) == INFINITY ? nullptr : a.output.at(token, 0, head),
            fabsf(lse_b) == INFINITY ? nullptr : b.output.at(token, 0, head),
            merged.output.at(token, 0, head), merged.lse.at(token, 0, head)};
    if (row.a == nullptr || row.b == nullptr) {
      if (row.a != nullptr || row.b != nullptr) row.merged_lse = row.a != nullptr ? lse_a : lse_b;
      return row;
    }
    const float maximum = lse_a > lse_b ? lse_a : lse_b;
    const float share_a = exact::ex2((lse_a - maximum) * kLog2E);
    const float share_b = exact::ex2((lse_b - maximum) * kLog2E);
    const float sum = share_a + share_b;
    row.weight_a = share_a / sum;
    row.weight_b = share_b / sum;
    row.merged_lse = exact::log(sum) + maximum;
    return row;
  }

  LOCKSTEP_HD void piece(const Row& row, int j) const {
    const int width = a.output.width;
    Piece<kType> result{};
    if (row.a != nullptr && row.b != nullptr) {
      const auto from_a = Piece<kType>::load(row.a, j, width);
      const auto from_b = Piece<kType>::load(row.b, j, width);
      for (int i = 0; i < kPiece; ++i) result[i] = mix(row, from_a[i], from_b[i]);
    } else if (row.a != nullptr || row.b != nullptr) {
      result = Piece<kType>::load(row.a != nullptr ? row.a : row.b, j, width);
    }
    result.store(row.output, j, width);
    if (j == 0) store_lse(row);
  }

  void whole(const Row row) const {
    const int width = a.output.width;
    const auto bytes = static_cast<size_t>(width) * size_of(kType);
    if (row.a != nullptr && row.b != nullptr) {
      for (int i = 0; i < width; ++i)
        set_element(row.output, i, mix(row, element_at<kType>(row.a, i), element_at<kType>(row.b, i)));
    } else if (row.a != nullptr || row.b != nullptr) {
      memmove(row.output, row.a != nullptr ? row.a : row.b, bytes);
    } else {
      memset(row.output, 0, bytes);
    }
    store_lse(row);
  }

 private:
  static LOCKSTEP_HD Element<kType> mix(const Row& row, Element<kType> from_a, Element<kType> from_b) {
    return Element<kType>::of(fmaf(from_a.value(), row.weight_a, from_b.value() * row.weight_b));
  }
  static LOCKSTEP_HD void store_lse(const Row& row) {
    store_float(DType::f32, row.lse, 0, Element<DType::f32>::of(row.merged_lse).value());
  }
};

}  // namespace lockstep::rows
