// What a transform found wrong with its input, in a form that a kernel can record.
#pragma once

#include <cstdint>

namespace lockstep::rules {

enum class Cause : uint8_t {
  none,
  range,
  request,
  context,
  table,
  slot,
  mapped_slot,
  agreement,
  page_multiple,
  branch_offset,
  tree,
  size,
  sum,
  few_rows,
  few_columns
};

struct Violation {
  Cause cause = Cause::none;
  const char* name = nullptr;  ///< A string literal of the host. A kernel only passes it on.
  int64_t value = 0;
  int64_t low = 0, high = 0;      ///< What would have been right. The cause gives their meaning.
  int64_t row = -1, column = -1;  ///< Where the value is, if it is an entry.
};

/// The first violation that kernels met, in device memory.
struct ViolationRecord {
  int claimed = 0;
  Violation violation;
};

/// Throws an InputError that names the field, its value and the cause.
[[noreturn]] void raise(const Violation& violation);

}  // namespace lockstep::rules
