// Which keys a query sees and where they are stored. The reference and the kernels share these rules.
//
// A position counts tokens from the start of the history. No rule reads out of bounds, whatever the index
// tensors hold: a sequence with a fault has no keys, and a key in a bad page has no slot.
#pragma once

#include "metadata/attention/problem.h"

namespace lockstep {

/// What can be wrong with the contents of the index tensors.
enum class Fault : uint8_t {
  none,
  query_range,
  table_row,
  key_range,
  leftpad,
  offset,
  mask_range,
  tail_len,
  page
};

struct Range {
  int begin = 0, end = 0;

  [[nodiscard]] LOCKSTEP_HD bool empty() const { return end <= begin; }
  [[nodiscard]] LOCKSTEP_HD int size() const { return greater(end - begin, 0); }
  [[nodiscard]] LOCKSTEP_HD bool contains(int i) const { return begin <= i && i < end; }
  [[nodiscard]] LOCKSTEP_HD Range meet(Range other) const {
    return {greater(begin, other.begin), lesser(end, other.end)};
  }
};

struct Sequence {
  int index = 0;
  int first_token = 0;  ///< Among all the call's queries.
  int queries = 0;
  int first_position = 0;  ///< Of the first query. With tails, no query has a lower one.
  Range listed;            ///< The positions of the listed keys.
  int table_row = 0;
  Fault fault = Fault::none;
  int64_t first_column = 0;  ///< Of the first listed key.
  int64_t mask_begin = 0;

  /// The row of query `i` in q, out and lse.
  [[nodiscard]] LOCKSTEP_HD int row(const AttentionProblem& p, int i) const {
    return p.cu_seqlens_q ? first_token + i : i;
  }
};

/// Only windows and chunks need the true value, and a tree's root comes first.
LOCKSTEP_HD int shortest_tail(const AttentionProblem& p, const Sequence& s) {
  int64_t shortest = p.left >= 0 || p.chunk > 0 ? p.max_tail : 1;
  for (int i = 0; i < s.queries && shortest > 1; ++i)
    shortest = lesser(shortest, p.tail_lens[s.first_token + i]);
  return static_cast<int>(greater<int64_t>(shortest, 1));
}

LOCKSTEP_HD Sequence sequence_of(const AttentionProblem& p, int b) {
  // Everything is read before anything is tested, so that a GPU waits for memory once.
  const int64_t q_begin = p.cu_seqlens_q ? p.cu_seqlens_q[b] : int64_t{b} * p.queries;
  const int64_t q_end = p.cu_seqlens_q ? p.cu_seqlens_q[b + 1] : q_begin + p.queries;
  const int64_t start = p.key_starts ? p.key_starts[b] : 0;
  const int64_t stop = p.key_starts ? p.key_starts[b + 1] : p.columns;
  const int64_t given_length = p.cache_seqlens ? p.cache_seqlens[b] : 0;
  const int64_t pad = p.cache_leftpad ? p.cache_leftpad[b] : 0;
  const int64_t row = p.cache_batch_idx ? p.cache_batch_idx[b] : b;
  const int64_t key_offset = p.key_offsets ? p.key_offsets[b] : 0;
  const int64_t query_offset = p.query_offsets ? p.query_offsets[b] : 0;
  const int64_t mask_begin = p.mask_indptr ? p.mask_indptr[b] : 0;

  Sequence s;
  s.index = b;
  const auto with = [&s](Fault fault) {
    s.fault = fault;
    return s;
  };
  if (q_begin < 0 || q_end < q_begin || q_end > p.tokens) return with(Fault::query_range);
  s.first_token = static_cast<int>(q_begin);
  s.queries = static_cast<int>(q_end - q_begin);
  if (row < 0 || row >= p.table_rows) return with(Fault::table_row);
  if (start < 0 || stop < start || stop > p.columns) return with(Fault::key_range);
  const int64_t length = p.cache_seqlens ? given_length : stop - start;
  if (length < 0 || length > stop - start || length > kMaxPosition) return with(Fault::key_range);
  if (pad < 0 || pad > length) return with(Fault::leftpad);
  if (key_offset < 0 || key_offset > kMaxPosition - (length - pad) || query_offset < 0 ||
      query_offset > kMaxPosition - s.queries) {
    return with(Fault::offset);
  }
  const int end = static_cast<int>(key_offset + length - pad);
  if (p.mask_indptr && (mask_begin < 0 || mask_begin > p.mask_size - int64_t{s.queries} * end)) {
    return with(Fault::mask_range);
  }
  s.listed = {static_cast<int>(key_offset), end};
  s.first_position = p.query_offsets ? static_cast<int>(query_offset) : end - s.queries;
  if (p.tail_lens) s.first_position = end + shortest_tail(p, s) - 1;
  s.table_row = static_cast<int>(row);
  s.first_column = start + pad;
  s.mask_begin = mask_begin;
  return s;
}

/// The positions that windows and chunks leave to some query whose position is in [lowest, highest].
LOCKSTEP_HD Range reach(const AttentionProblem& p, int lowest, int highest) {
  Range r{p.left >= 0 ? lowest - p.left : 0, p.right >= 0 ? highest + p.right + 1 : 2 * kMaxPosition};
  if (p.chunk > 0) {
    r = r.meet({greater(lowest, 0) / p.chunk * p.chunk, highest < 0 ? 0 : (highest / p.chunk + 1) * p.chunk});
  }
  return r;
}

/// The positions that hold a key, for a query with `tail` slots of its own.
LOCKSTEP_HD Range stored(const AttentionProblem& p, const Sequence& s, int tail) {
  if (s.fault != Fault::none) return {};
  return {p.key_part == KeyPart::tail ? s.listed.end : s.listed.begin,
          s.listed.end + (p.key_part == KeyPart::listed ? 0 : tail)};
}

struct Query {
  int position = 0;
  Range visible;                  ///< The query sees these positions, less those that `mask` hides.
  const uint8_t* mask = nullptr;  ///< Indexed by position.
  Fault fault = Fault::none;

  [[nodiscard]] LOCKSTEP_HD bool sees(int key) const {
    return visible.contains(key) && (mask == nullptr || mask[key] != 0);
  }
};

LOCKSTEP_HD const uint8_t* mask_row(const AttentionProblem& p, const Sequence& s, int i) {
  return p.mask + s.mask_begin + int64_t{i} * s.listed.end;
}

/// Under a custom mask, a new token that the query does not see takes up no position in its history.
LOCKSTEP_HD Query masked_query(const AttentionProblem& p, const Sequence& s, int i) {
  Query q{s.first_position + i, s.listed, mask_row(p, s, i)};
  if (p.left < 0 && p.right < 0 && p.chunk == 0 && p.temperature_len == 0) return q;
  const int own = q.position;
  const int first_new = greater(s.first_position, 0);
  for (int key = first_new; key < own; ++key) q.position -= q.mask[key] == 0 ? 1 : 0;
  Range r = reach(p, q.position, q.position);
  int column = lesser(r.begin, first_new);
  for (int position = column; position < r.begin && column < own; ++column) {
    position += q.mask[column] != 0 ? 1 : 0;
  }
  q.visible = q.visible.meet({column, r.end + (own - q.position)});
  return q;
}

LOCKSTEP_HD Query unmasked_query(const AttentionProblem& p, const Sequence& s, int i) {
  const int64_t tail = p.tail_lens ? p.tail_lens[s.first_token + i] : 0;
  if (p.tail_lens && (tail < 1 || tail > p.max_tail)) return {0, {}, nullptr, Fault::tail_len};
  const int position = p.tail_lens ? s.listed.end + static_cast<int>(tail) - 1 : s.first_position + i;
  return {position, reach(p, position, position).meet(stored(p, s, static_cast<int>(tail)))};
}

LOCKSTEP_HD Query query_of(const AttentionProblem& p, const Sequence& s, int i) {
  if (s.fault != Fault::none) return {};
  return p.mask_indptr ? masked_query(p, s, i) : unmasked_query(p, s, i);
}

/// A range that holds every key that one of `queries` sees. Unless a mask hides it, each listed key
/// in the range is seen by some query of the sequence.
LOCKSTEP_HD Range span_of(const AttentionProblem& p, const Sequence& s, Range queries) {
  if (queries.empty()) return {};
  const Range held = stored(p, s, p.max_tail);
  if (p.tail_lens) return reach(p, s.first_position, s.listed.end + p.max_tail - 1).meet(held);
  const int last = s.first_position + queries.end - 1;
  if (!p.mask_indptr) return reach(p, s.first_position + queries.begin, last).meet(held);
  return held.meet({reach(p, s.first_position, last).begin, held.end});
}

/// Listed keys that all of `queries` see.
LOCKSTEP_HD Range common_to(const AttentionProblem& p, const Sequence& s, Range queries) {
  if (p.mask_indptr) return {};
  const int lowest = s.first_position + (p.tail_lens ? 0 : queries.begin);
  const int highest = p.tail_lens ? s.listed.end + p.max_tail - 1 : s.first_position + queries.end - 1;
  return reach(p, lowest, lowest).meet(reach(p, highest, highest)).meet(stored(p, s, 0));
}

/// Where a key is stored: the `outer` and `row` of the caches.
struct Place {
  int page = 0, offset = 0;
};

LOCKSTEP_HD Place place_of_slot(const AttentionProblem& p, int slot) {
  const int page = p.by_page_size.divide(slot);
  return {page, slot - page * p.page_size};
}

/// What a table entry that points outside the cache gives.
inline constexpr int kNoSlot = -1;

LOCKSTEP_HD int checked_slot(const AttentionProblem& p, int64_t slot) {
  return slot >= 0 && slot < int64_t{p.pages} * p.page_size ? static_cast<int>(slot) : kNoSlot;
}

LOCKSTEP_HD int64_t column_of(const Sequence& s, int key) { return s.first_column + (key - s.listed.begin); }

/// The column of a listed key's page in the table, and the key's offset in that page.
LOCKSTEP_HD Place place_in_table(const AttentionProblem& p, const Sequence& s, int key) {
  return place_of_slot(p, static_cast<int>(column_of(s, key)));
}

LOCKSTEP_HD int slot_in_page(const AttentionProblem& p, const Sequence& s, int key, int64_t page) {
  const int offset = place_in_table(p, s, key).offset;
  return page >= 0 && page < p.pages ? static_cast<int>(page) * p.page_size + offset : kNoSlot;
}

/// The slot of a listed key in the paged form.
LOCKSTEP_HD int paged_slot(const AttentionProblem& p, const Sequence& s, int key) {
  return slot_in_page(p, s, key, p.table.at(s.table_row, place_in_table(p, s, key).page));
}

/// The slot of a listed key, from its entry in page_table or kv_indices. The other forms have no entries.
LOCKSTEP_HD int listed_slot(const AttentionProblem& p, const Sequence& s, int key, int64_t entry) {
  if (p.form == KeyForm::paged) return slot_in_page(p, s, key, entry);
  if (p.form == KeyForm::csr) return checked_slot(p, entry);
  return (p.form == KeyForm::dense ? s.table_row * p.page_size : 0) + static_cast<int>(column_of(s, key));
}

/// The slot of a key in query `i`'s tail.
LOCKSTEP_HD int tail_slot(const AttentionProblem& p, const Sequence& s, int i, int key) {
  return checked_slot(p, p.tail_slots.at(s.first_token + i, key - s.listed.end));
}

/// The slot of position `key` of query `i`'s history, which must be among its stored positions.
LOCKSTEP_HD int slot_of(const AttentionProblem& p, const Sequence& s, int i, int key) {
  if (p.tail_lens && key >= s.listed.end) return tail_slot(p, s, i, key);
  if (p.form == KeyForm::paged) return paged_slot(p, s, key);
  return listed_slot(p, s, key, p.form == KeyForm::csr ? p.table[column_of(s, key)] : 0);
}

/// For a problem that has passed check_values.
LOCKSTEP_HD Place place_of(const AttentionProblem& p, const Sequence& s, int i, int key) {
  return place_of_slot(p, slot_of(p, s, i, key));
}

}  // namespace lockstep
