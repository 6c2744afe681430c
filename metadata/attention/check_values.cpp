// Turns the faults that the key rules find into messages that name the entry and its value.
#include "metadata/attention/args.h"
#include "metadata/attention/keys.h"
#include "metadata/error.h"

namespace lockstep {
namespace {

[[noreturn]] void refuse_key_range(const AttentionProblem& p, int b) {
  int64_t room = p.columns;
  if (p.key_starts) {
    const int64_t start = p.key_starts[b];
    const int64_t stop = p.key_starts[b + 1];
    require(0 <= start && start <= stop && stop <= p.columns,
            "{}[{}] is {} and the next entry is {}; they must rise from 0 to at most {}",
            p.form == KeyForm::csr ? "kv_indptr" : "cu_seqlens_k", b, start, stop, p.columns);
    room = stop - start;
  }
  const int64_t length = p.cache_seqlens ? p.cache_seqlens[b] : room;
  require(length <= kMaxPosition || length > room, "sequence {} has {} keys; the limit is {}", b, length,
          kMaxPosition);
  refuse("cache_seqlens[{}] is {}; it must be from 0 to {}, the keys that {} holds", b, length, room,
         p.form == KeyForm::paged ? "a row of page_table" : "the sequence's part of k_cache");
}

void check_sequence(const AttentionProblem& p, const Sequence& s) {
  const int b = s.index;
  switch (s.fault) {
    case Fault::query_range:
      refuse(
          "cu_seqlens_q[{}] is {} and the next entry is {}; they must rise from 0 to at most {}, the rows of "
          "q",
          b, p.cu_seqlens_q[b], p.cu_seqlens_q[b + 1], p.tokens);
    case Fault::table_row:
      refuse("cache_batch_idx[{}] is {}; it must be in [0, {})", b, p.cache_batch_idx[b], p.table_rows);
    case Fault::key_range:
      refuse_key_range(p, b);
    case Fault::leftpad:
      refuse("cache_leftpad[{}] is {}; it must be from 0 to the sequence's length", b, p.cache_leftpad[b]);
    case Fault::offset:
      refuse("key_offsets[{0}] is {1} and query_offsets[{0}] is {2}; positions must be in [0, {3})", b,
             p.key_offsets ? p.key_offsets[b] : 0, p.query_offsets ? p.query_offsets[b] : 0, kMaxPosition);
    case Fault::mask_range:
      refuse("mask_indptr[{}] is {}; the sequence's {} rows do not fit in the {} entries of custom_mask", b,
             p.mask_indptr[b], s.queries, p.mask_size);
    default:
      return;
  }
}

void check_listed(const AttentionProblem& p, const Sequence& s, Range keys) {
  if (!p.table) return;
  for (int64_t key = keys.begin; key < keys.end;) {
    const bool found = slot_of(p, s, 0, static_cast<int>(key)) != kNoSlot;
    const int64_t column = column_of(s, static_cast<int>(key));
    if (p.form == KeyForm::csr) {
      require(found, "kv_indices[{}] is {}; k_cache has {} slots", column, p.table[column],
              p.pages * p.page_size);
      ++key;
    } else {
      const Place entry = place_of_slot(p, static_cast<int>(column));
      require(found, "page_table[{}][{}] is {}; k_cache has {} pages", s.table_row, entry.page,
              p.table.at(s.table_row, entry.page), p.pages);
      key += p.page_size - entry.offset;
    }
  }
}

void check_tails(const AttentionProblem& p, const Sequence& s) {
  for (int i = 0; i < s.queries; ++i) {
    const Query query = query_of(p, s, i);
    const int token = s.first_token + i;
    require(query.fault == Fault::none,
            "tail_lens[{}] is {}; it must be from 1 to {}, the width of tail_slots", token,
            p.tail_lens[token], p.max_tail);
    for (int key = greater(query.visible.begin, s.listed.end); key < query.visible.end; ++key) {
      require(slot_of(p, s, i, key) != kNoSlot, "tail_slots[{}][{}] is {}; k_cache has {} slots", token,
              key - s.listed.end, p.tail_slots.at(token, key - s.listed.end), p.pages * p.page_size);
    }
  }
}

}  // namespace

void refuse_faults(uint32_t faults) {
  constexpr std::array<std::pair<Fault, const char*>, 8> kCauses{{
      {Fault::query_range, "cu_seqlens_q does not rise within the rows of q"},
      {Fault::table_row, "an entry of cache_batch_idx is out of range"},
      {Fault::key_range,
       "a length in cache_seqlens, cu_seqlens_k or kv_indptr is negative or past its table"},
      {Fault::leftpad, "an entry of cache_leftpad is negative or past its sequence's length"},
      {Fault::offset, "an entry of key_offsets or query_offsets is out of range"},
      {Fault::mask_range, "an entry of mask_indptr points outside custom_mask"},
      {Fault::tail_len, "an entry of tail_lens is below 1 or past the width of tail_slots"},
      {Fault::page, "an entry of page_table, kv_indices or tail_slots points outside k_cache"},
  }};
  for (const auto& [fault, cause] : kCauses) {
    require((faults >> static_cast<int>(fault) & 1) == 0, "an attention call on the GPU found that {}",
            cause);
  }
}

void check_values(const AttentionProblem& p) {
  if (p.cu_seqlens_q)
    require(p.cu_seqlens_q[0] == 0, "cu_seqlens_q[0] is {}; it must be 0", p.cu_seqlens_q[0]);
  for (int b = 0; b < p.batch; ++b) {
    const Sequence s = sequence_of(p, b);
    check_sequence(p, s);
    check_listed(p, s, span_of(p, s, {0, s.queries}).meet(s.listed));
    if (p.tail_lens) check_tails(p, s);
  }
}

}  // namespace lockstep
