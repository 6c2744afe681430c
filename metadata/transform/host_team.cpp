#include "metadata/transform/host_team.h"

#include "metadata/error.h"

namespace lockstep::rules {
namespace {

constexpr int64_t kMaxAllocation = kMaxInt;

/// Calls `visit` with a pointer of the array's own type.
template <class Visit>
void with_entries(const IndexArray& array, int64_t first, Visit visit) {
  if (array.wide) return visit(static_cast<const int64_t*>(array.data) + first);
  visit(static_cast<const int32_t*>(array.data) + first);
}

/// Calls visit(j, slot) for the first `count` entries. Adjacent ones get a loop that vectorises.
template <class Visit>
void for_slots(const Source& source, int count, Visit visit) {
  with_entries(source.input, source.index(0), [&, pitch = int64_t{source.pitch}](const auto* slots) {
    if (pitch == 1) {
      for (int j = 0; j < count; ++j) visit(j, slots[j]);
    } else {
      for (int j = 0; j < count; ++j) visit(j, slots[j * pitch]);
    }
  });
}

/// One short loop for each stage of the translation, so that many reads are in flight.
template <class Entry>
void write_entries(const Source& source, const Translation translation, Entry* target) {
  const std::span entries(target, source.count);
  if (!source.input) return std::fill(entries.begin(), entries.end(), translation(0));
  for_slots(source, source.count, [target](int j, int64_t slot) { target[j] = static_cast<int>(slot); });
  if (translation.mapping) {
    for (Entry& entry : entries) entry = static_cast<int>(translation.mapped(static_cast<int>(entry)));
  }
  if (translation.page.value() == 1) return;
  for (Entry& entry : entries) entry = translation.page_of(static_cast<int>(entry));
}

/// Loops with no branch: a negative difference leaves its sign.
bool is_valid(const Source& source, const Translation translation) {
  int64_t wide_signs = 0;
  int32_t signs = 0;
  const auto last = static_cast<uint32_t>(translation.slots - 1);
  for_slots(source, source.used, [&]<class Slot>(int, Slot slot) {
    signs |= static_cast<int32_t>(slot | (last - static_cast<uint32_t>(slot)));
    if constexpr (sizeof slot > sizeof signs) wide_signs |= slot >> 31;
  });
  if (signs < 0 || wide_signs != 0) return false;
  if (!translation.mapping) return true;
  with_entries(translation.mapping, 0, [&](const auto* mapping) {
    for_slots(source, source.used, [&](int, int64_t slot) { wide_signs |= int64_t{mapping[slot]} >> 31; });
  });
  return wide_signs == 0;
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
  if (source.used <= 0 || is_valid(source, translation)) return;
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
