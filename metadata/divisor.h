// Division by a number that the host knows, as a multiplication.
#pragma once

#include <bit>
#include <cstdint>

#include "metadata/portable.h"

namespace lockstep {

/// For dividends in [0, 2^31).
class Divisor {
 public:
  Divisor() = default;
  explicit Divisor(int value)
      : value_(value),
        shift_(31 + static_cast<int>(std::bit_width(static_cast<uint32_t>(value - 1)))),
        multiplier_(static_cast<uint32_t>(ceil_div<uint64_t>(uint64_t{1} << shift_, value))) {}

  [[nodiscard]] LOCKSTEP_HD int value() const { return value_; }
  [[nodiscard]] LOCKSTEP_HD int divide(int n) const {
    return static_cast<int>(uint64_t{static_cast<uint32_t>(n)} * multiplier_ >> shift_);
  }
  /// Rounds up. It is 0 for a negative number too.
  [[nodiscard]] LOCKSTEP_HD int cover(int n) const { return n > 0 ? divide(n - 1) + 1 : 0; }

 private:
  int value_ = 1;
  int shift_ = 31;
  uint32_t multiplier_ = 1U << 31;
};

}  // namespace lockstep
