// The tensors that an attention call returns to Python.
#pragma once

#include <tuple>

#include "metadata/attention/args.h"
#include "tools/python/bindings/call.h"
#include "tools/python/bindings/scalars.h"

namespace lockstep::python {

class Result {
 public:
  /// Allocates `out` if it is None, and the LSE if it is wanted.
  Result(const Call& call, const ResultLayout& layout, nb::handle out, nb::handle want_lse)
      : out_(nb::borrow(out)), views_{call.output(out, "out"), {}} {
    if (!views_.out) std::tie(out_, views_.out) = call.empty(layout.out_type, layout.out_shape);
    if (!want_lse.is_none() && scalar_from<bool>(want_lse, "return_softmax_lse")) {
      std::tie(lse_, views_.lse) = call.empty(DType::f32, layout.lse_shape);
    }
  }

  [[nodiscard]] const AttentionResult& views() const { return views_; }
  /// out, or (out, lse).
  [[nodiscard]] nb::object object() const {
    return views_.lse ? nb::object(nb::make_tuple(out_, lse_)) : out_;
  }

 private:
  nb::object out_, lse_;
  AttentionResult views_;
};

}  // namespace lockstep::python
