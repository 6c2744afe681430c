// The claim that two tensors are equal.
#pragma once

#include "property_tests/property.h"
#include "tools/io/compare.h"

namespace lockstep::props {

/// Fails the trial unless the host tensors have the same bits.
inline void expect_same_bits(const std::string& what, const Tensor& actual, const Tensor& expected,
                             const io::Locator& locate = {}) {
  if (const auto difference = io::compare_bits(what, actual, expected))
    expect(false, "{}: {}", what, to_string(*difference, locate));
}

}  // namespace lockstep::props
