// What a rule reads and writes: plain data, which a kernel takes by value.
#pragma once

#include <cstdint>

#include "metadata/divisor.h"
#include "metadata/index_array.h"
#include "metadata/transform/violation.h"

namespace lockstep::rules {

inline constexpr int kMaxInt = INT32_MAX;

/// A list, which has `rows` entries and no columns, or a matrix.
struct Input : IndexArray {
  const char* name = nullptr;
  int64_t rows = 0, columns = -1;
};

/// A matrix of int32 or int64. A list is its only row. A multi-step output has one matrix for each step.
struct Output {
  void* data = nullptr;
  const char* name = nullptr;
  int64_t step_stride = 0, row_stride = 0;
  int rows = 0, columns = 0;
  bool wide = false;
  bool present = false;

  LOCKSTEP_HD explicit operator bool() const { return present; }
  [[nodiscard]] LOCKSTEP_HD int64_t index(int step, int64_t row, int64_t column) const {
    return step * step_stride + row * row_stride + column;
  }
  LOCKSTEP_HD void store(int64_t index, int64_t value) const {
    if (wide) {
      static_cast<int64_t*>(data)[index] = value;
    } else {
      static_cast<int32_t*>(data)[index] = static_cast<int32_t>(value);
    }
  }
  [[nodiscard]] LOCKSTEP_HD Violation shortage(int64_t needed_rows, int64_t needed_columns) const {
    if (needed_rows > rows) return {Cause::few_rows, name, rows, needed_rows};
    if (needed_columns > columns) return {Cause::few_columns, name, columns, needed_columns};
    return {};
  }
  /// What earlier runs left here.
  [[nodiscard]] LOCKSTEP_HD Input contents(int step) const {
    return {{static_cast<char*>(data) + step * step_stride * (wide ? 8 : 4), row_stride, wide, true},
            name,
            rows,
            columns};
  }
};

/// Where a copy starts to write.
struct Target {
  const Output& output;
  int64_t row = 0, column = 0;
};

/// `count` entries of an input's row, `pitch` apart. An absent input stands for zeros.
struct Source {
  Input input;
  int64_t row = 0, column = 0;
  int count = 0;
  int used = 0;  ///< The first entries, which a query reads: only they must be valid. The rest are leftovers.
  int pitch = 1;

  [[nodiscard]] LOCKSTEP_HD int64_t index(int64_t j) const { return row * input.stride + column + j * pitch; }
  LOCKSTEP_HD int64_t operator[](int64_t j) const { return input ? input.at(0, index(j)) : 0; }

  /// Entries [begin, end), as far as there are any.
  [[nodiscard]] LOCKSTEP_HD Source part(int64_t begin, int64_t end) const {
    const auto within = [&](int n) {
      return static_cast<int>(greater<int64_t>(lesser<int64_t>(n, end) - begin, 0));
    };
    return {input, row, column + begin * pitch, within(count), within(used), pitch};
  }
  /// The last entry, `times` times.
  [[nodiscard]] LOCKSTEP_HD Source repeat_last(int times) const {
    return count > 0 ? Source{input, row, column + int64_t{count - 1} * pitch, times, 0, 0} : zeros(times);
  }
  static LOCKSTEP_HD Source zeros(int count) { return {{}, 0, 0, count}; }
};

/// The step from a slot to a table's entry: first into the window pool, then to a page.
struct Translation {
  int64_t slots = int64_t{kMaxInt} + 1;  ///< A valid slot is below this.
  Divisor page;
  IndexArray mapping;  ///< Contiguous.
  int mapping_size = 0;

  [[nodiscard]] LOCKSTEP_HD bool accepts(int64_t slot) const {
    return static_cast<uint64_t>(slot) < static_cast<uint64_t>(slots);
  }
  /// Slot -1 takes the mapping's last entry. A leftover beyond the mapping is unmapped, which is slot 0.
  template <class Entry>
  [[nodiscard]] LOCKSTEP_HD Entry mapped_as(int slot) const {
    const auto index = static_cast<uint32_t>(slot == -1 ? mapping_size - 1 : slot);
    return index < static_cast<uint32_t>(mapping_size) ? static_cast<const Entry*>(mapping.data)[index] : 0;
  }
  [[nodiscard]] LOCKSTEP_HD int64_t mapped(int slot) const {
    return mapping.wide ? mapped_as<int64_t>(slot) : mapped_as<int32_t>(slot);
  }
  static LOCKSTEP_HD bool accepts_mapped(int64_t slot) { return static_cast<uint64_t>(slot) <= kMaxInt; }
  /// Rounds down, as Python does.
  [[nodiscard]] LOCKSTEP_HD int page_of(int slot) const {
    const int sign = slot >> 31;
    return page.divide(slot ^ sign) ^ sign;
  }

  LOCKSTEP_HD int operator()(int64_t slot) const {
    const auto narrow = static_cast<int>(slot);
    return page_of(mapping ? static_cast<int>(mapped(narrow)) : narrow);
  }

  /// What is wrong with entry `j` of a source, if anything.
  [[nodiscard]] LOCKSTEP_HD Violation violation(const Source& source, int64_t j) const {
    if (j >= source.used) return {};
    const int64_t slot = source[j];
    const bool known = accepts(slot);
    if (known && (!mapping || accepts_mapped(mapped(static_cast<int>(slot))))) return {};
    const int64_t row = source.input.columns < 0 ? -1 : source.row;
    return {known ? Cause::mapped_slot : Cause::slot,
            source.input.name,
            slot,
            0,
            known ? kMaxInt : slots - 1,
            row,
            source.column + j * source.pitch};
  }
};

/// The sum and the extremes of a quantity that is never negative.
struct Tally {
  int64_t sum = 0;
  int max = 0, min = kMaxInt;

  LOCKSTEP_HD void add(int value) {
    sum += value;
    max = greater(max, value);
    min = lesser(min, value);
  }
};

/// The work that one item, such as a request, brings to `groups`.
struct Group {
  int rows = 1;
  int width = 0;        ///< No copy in one of its rows is longer.
  int64_t advance = 0;  ///< Any quantity whose running sum the rows need.
};

struct Row {
  int item = 0;
  int member = 0;     ///< Among the item's rows.
  int index = 0;      ///< Among all rows.
  int64_t start = 0;  ///< The sum of the earlier items' `advance`.
};

}  // namespace lockstep::rules
