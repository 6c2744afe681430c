// An attention result as rows, whatever its layout. Row `token * heads + head` is one output vector.
#pragma once

#include "metadata/attention/args.h"
#include "reference/formats.h"

namespace lockstep::io {

struct ResultRows {
  /// From host tensors with the shapes of result_layout.
  explicit ResultRows(const AttentionResult& result) {
    const Extents& shape = result.out.shape;
    const int64_t rows = shape[0] * shape[1] * (shape.rank() == 4 ? shape[2] : 1);
    out = result.out.clone().reshape({rows, shape[-1]});
    if (result.lse) lse = result.lse.transpose(-1, -2).clone().reshape({rows});
  }

  [[nodiscard]] float out_at(int64_t row, int64_t column) const {
    return load_float(out.dtype, out.data, row * out.shape[1] + column);
  }
  [[nodiscard]] float lse_at(int64_t row) const { return load_float(lse.dtype, lse.data, row); }

  Tensor out;  ///< [rows, columns].
  Tensor lse;  ///< [rows], or absent.
};

}  // namespace lockstep::io
