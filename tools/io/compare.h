// Comparison of bit patterns.
#pragma once

#include <functional>
#include <optional>
#include <string>

#include "metadata/tensor.h"

namespace lockstep::io {

struct Mismatch {
  Extents index;
  std::string actual, expected;  ///< As "1.5 (0x3fc0)".
  uint64_t ulps = 0;             ///< The steps between the two, with one from -0 to +0.
};

struct Difference {
  int64_t count = 0, total = 0;  ///< Of elements.
  Mismatch first, worst;
};

/// Compares host tensors of any strides. Refuses another type or shape.
std::optional<Difference> compare_bits(const std::string& name, const Tensor& actual, const Tensor& expected);

/// Puts an element's index into words.
using Locator = std::function<std::string(const Extents&)>;

/// One line, with the count and the first and the worst element.
std::string to_string(const Difference& difference, const Locator& locate = {});

}  // namespace lockstep::io
