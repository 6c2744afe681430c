#include "metadata/transform/host_team.h"

#include <bit>

#include "metadata/error.h"

namespace lockstep::rules {
namespace {

constexpr int64_t kMaxAllocation = kMaxInt;

bool is_plain(const Source& source) { return source.input && !source.input.wide; }

const int32_t* first_entry(const Source& source) {
  return static_cast<const int32_t*>(source.input.data) + source.index(0);
}

template <class Entry>
void write_entries(const Source& source, const Translation& translation, Entry* target) {
  const int count = source.count;
  const auto page_size = static_cast<unsigned>(translation.page_size);
  if (!source.input) {
    std::fill_n(target, count, translation(0));
  } else if (!is_plain(source) || translation.mapping || !std::has_single_bit(page_size)) {
    const Translation translate = translation;  // A local copy cannot alias the target.
    const Source from = source;
    for (int j = 0; j < count; ++j) target[j] = translate(from[j]);
  } else if (source.pitch == 1 && page_size == 1) {
    std::copy_n(first_entry(source), count, target);
  } else {
    const int32_t* slots = first_entry(source);
    const int64_t pitch = source.pitch;
    const int shift = std::countr_zero(page_size);
    for (int j = 0; j < count; ++j) target[j] = slots[j * pitch] >> shift;
  }
}

/// A loop that vectorises, for the common case.
bool is_surely_valid(const Source& source, const Translation& translation) {
  if (!is_plain(source) || source.pitch != 1 || translation.mapping) return false;
  const int32_t* slots = first_entry(source);
  const auto last = static_cast<uint32_t>(translation.slots - 1);
  uint32_t signs = 0;
  for (int j = 0; j < source.used; ++j) signs |= slots[j] | (last - slots[j]);
  return signs >> 31 == 0;
}

void grow(OutputLayout& layout, const Output& output, int64_t rows, int64_t columns) {
  layout.present = true;
  if (output.columns > 0) layout.shape[-1] = std::max(layout.shape[-1], columns);
  if (output.rows > 0) layout.shape[-2] = std::max(layout.shape[-2], rows);
  if (rows > kMaxAllocation || columns > kMaxAllocation ||
      byte_size(DType::u8, layout.shape) > kMaxAllocation) {
    refuse("{} would have shape {}; the number of its entries must fit in int32", output.name,
           to_string(layout.shape));
  }
}

}  // namespace

void check_copy(const Source& source, const Translation& translation) {
  if (source.used <= 0 || is_surely_valid(source, translation)) return;
  for (int j = 0; j < source.used; ++j) {
    if (const Violation found = translation.violation(source, j); found.cause != Cause::none) raise(found);
  }
}

void write_copy(const Source& source, const Translation& translation, const Output& output, int64_t first) {
  if (source.count <= 0) return;
  if (output.wide) return write_entries(source, translation, static_cast<int64_t*>(output.data) + first);
  write_entries(source, translation, static_cast<int32_t*>(output.data) + first);
}

void HostTeam::need(const Output& output, int64_t rows, int64_t columns) const {
  if (!output) return;
  for (OutputLayout& layout : layouts_) {
    if (layout.name == output.name) return grow(layout, output, rows, columns);
  }
  if (const Violation found = output.shortage(rows, columns); found.cause != Cause::none) raise(found);
}

}  // namespace lockstep::rules
