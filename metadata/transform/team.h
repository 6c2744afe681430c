// A rule states a transform once, as a program for a team. One CPU thread is a team, and so is a CUDA grid.
//
// A rule is plain data with these members:
//   static Rule bind(Binder&)    takes its fields, and checks types, shapes and scalars
//   Sizes measure(team)          checks the lengths, and says what it needs of each output
//   void write(team, sizes)      runs only if measure found nothing wrong
//   void finish(team)            optional; runs after all of write if needs_finish(), and may read outputs
//   void abandon(team)           optional; on the GPU, runs in place of write if measure found a fault
//   void prefetch(team)          optional; on the GPU, runs before measure and names the rows that write will
//                                copy, with team.prefetch(rows, source(row)). A Batch member does so itself
//
// Every member of a team makes the same calls in the same order:
//   survey<Sizes>(n, f(i, sizes))      tallies n items; Sizes holds only Tally members; all get the result
//   need(output, rows, columns)        the shape that an output must at least have
//   each(n, f(i))                      independent items
//   scan(n, value(i), f(i, sum))       f gets the sum of the values before i, for i from 0 to n inclusive
//   table(rows, width, f(row, tile))   rows whose copies have at most `width` entries
//   groups(n, group(i), f(Row, tile))  the same for items that differ in rows or width
// and from anywhere: put(output, row, column, value), report(violation), and `step`, the draft step.
//
// The GPU cuts a row into tiles and calls f once for each, with a warp. A tile offers:
//   copy(source, translation, target)  its share of a copy
//   each(n, f(j))                      independent entries, which only a row's first tile visits
//   select(n, wanted(j), f(j, rank))   the same for the wanted entries; every tile gets their number
#pragma once

#include "metadata/transform/views.h"

namespace lockstep::rules {

class Binder;

/// Entry `i` of a list, which must be in [low, high]. If it is not, the result is `low`.
template <class Team>
LOCKSTEP_HD int64_t checked(Team& team, const Input& list, int64_t i, int64_t low, int64_t high,
                            Cause cause = Cause::range) {
  const int64_t value = list[i];
  if (low <= value && value <= high) return value;
  team.report({cause, list.name, value, low, high, i});
  return low;
}

/// The same for a count, whose bounds fit an int.
template <class Team>
LOCKSTEP_HD int checked_count(Team& team, const Input& list, int64_t i, int low, int64_t high,
                              Cause cause = Cause::range) {
  return static_cast<int>(checked(team, list, i, low, lesser<int64_t>(high, kMaxInt), cause));
}

/// Entries `i` and `i + 1` of a list of offsets must rise by `least` or more, up to `limit`. Gives the rise.
template <class Team>
LOCKSTEP_HD int checked_rise(Team& team, const Input& offsets, int i, int least, int64_t limit = kMaxInt) {
  const int64_t begin = checked_count(team, offsets, i, 0, limit);
  return static_cast<int>(checked(team, offsets, i + 1, begin + least, lesser<int64_t>(limit, kMaxInt)) -
                          begin);
}

template <class Team>
LOCKSTEP_HD void need_list(Team& team, const Output& list, int64_t size) {
  team.need(list, 1, size);
}

/// An output of `n + 1` running sums, the last of which is `total`.
template <class Team>
LOCKSTEP_HD void need_scan(Team& team, const Output& list, int64_t n, int64_t total) {
  if (total > kMaxInt && !list.wide) team.report({Cause::sum, list.name, total});
  team.need(list, 1, n + 1);
}

template <class Team, class Value>
LOCKSTEP_HD void write_list(Team& team, const Output& list, int64_t n, Value value) {
  team.each(n, [&](int64_t i) { team.put(list, 0, i, value(static_cast<int>(i))); });
}

template <class Team>
LOCKSTEP_HD void write_number(Team& team, const Output& number, int64_t value) {
  write_list(team, number, 1, [&](int) { return value; });
}

template <class Team, class Value>
LOCKSTEP_HD void write_scan(Team& team, const Output& list, int n, Value value) {
  team.scan(n, value, [&](int i, int64_t sum) { team.put(list, 0, i, sum); });
}

/// [0, k, 2k, ..., nk].
template <class Team>
LOCKSTEP_HD void write_ramp(Team& team, const Output& list, int n, int k) {
  write_list(team, list, int64_t{n} + 1, [&](int i) { return int64_t{i} * k; });
}

/// Entry `j` of a source, checked and translated.
template <class Team>
LOCKSTEP_HD int translated(Team& team, const Source& source, int64_t j, const Translation& translation) {
  const Violation violation = translation.violation(source, j);
  if (violation.cause != Cause::none) team.report(violation);
  return translation(source[j]);
}

}  // namespace lockstep::rules
