#include "metadata/transform/violation.h"

#include <string>

#include "metadata/error.h"

namespace lockstep::rules {
namespace {

std::string demand(const Violation& v) {
  switch (v.cause) {
    case Cause::request:
      return fmt::format("the request index is out of range: req_to_token has {} rows", v.high + 1);
    case Cause::context:
      if (v.high < v.low) return "the context, a row of req_to_token, has no room for this request's tokens";
      return fmt::format("it must be from {} to {}, so that every token lies within the context", v.low,
                         v.high);
    case Cause::table:
      return fmt::format("it must be from {} to {}, or the table is too small", v.low, v.high);
    case Cause::slot:
      return fmt::format("the slot is out of range: it must be from 0 to {}", v.high);
    case Cause::mapped_slot:
      return fmt::format("full_to_swa_index_mapping maps it out of range: slots are from 0 to {}", v.high);
    case Cause::agreement:
      return fmt::format("it must be {}, to agree with the other lengths", v.low);
    case Cause::page_multiple:
      return fmt::format("it must be a multiple of page_size, {}", v.low);
    case Cause::branch_offset:
      return fmt::format(
          "each branch continues the prefix in pages of its own, so it must be at offset {} of a page",
          v.low);
    case Cause::tree:
      return fmt::format(
          "the mask is no tree: node {} of request {} must see the prefix, the root, its ancestors and "
          "itself, "
          "and nothing else",
          v.high, v.low);
    default:
      return fmt::format("it must be from {} to {}", v.low, v.high);
  }
}

}  // namespace

void raise(const Violation& v) {
  switch (v.cause) {
    case Cause::size:
      refuse("{} has {} entries; this batch needs {}", v.name, v.value, v.low);
    case Cause::sum:
      refuse("{} would reach {}; the sum must fit in int32", v.name, v.value);
    case Cause::few_rows:
      refuse("the buffer {} is too small: it has {} rows, and the batch needs {}", v.name, v.value, v.low);
    case Cause::few_columns:
      refuse("the buffer {} is too small: it has room for {} entries in a row, and the batch needs {}",
             v.name, v.value, v.low);
    default:
      const auto subscript = [](int64_t i) { return i < 0 ? "" : fmt::format("[{}]", i); };
      refuse("{}{}{} is {}; {}", v.name, subscript(v.row), subscript(v.column), v.value, demand(v));
  }
}

}  // namespace lockstep::rules
