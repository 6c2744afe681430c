#include "metadata/rules/page_tables.h"

#include <bit>

#include "metadata/error.h"

namespace lockstep::rules {

DecodeTables DecodeTables::bind(Binder& fields) {
  DecodeTables d{Requests::bind(fields)};
  d.requests.page = Divisor(fields.integer("page_size", 1, kMaxPageSize));
  d.requests.bind_mapping(fields);
  d.seq_lens = fields.lengths("seq_lens", d.requests.size);
  d.delta = fields.integer_or("seq_len_delta", 0, 0, d.requests.context);
  d.pages = fields.integer("max_seq_pages", 0, d.requests.pages_for(d.requests.context));
  d.cache_seqlens = fields.output("cache_seqlens_int32");
  d.cu_seqlens_k = fields.output("cu_seqlens_k");
  d.page_table = fields.table("page_table");
  d.swa_page_table = fields.table("swa_page_table", d.requests.has_mapping());
  return d;
}

BranchTables BranchTables::bind(Binder& fields) {
  BranchTables t{fields.lengths("last_page_lens"), fields.matrix("cache_loc")};
  t.size = batch_size(t.partial_lens);
  t.topk = fields.integer("topk", 1, kMaxDraft);
  t.page = Divisor(fields.integer("page_size", 1, kMaxPageSize));
  const int64_t steps = t.slots.rows > 0 ? std::min<int64_t>(t.slots.columns, kMaxDraft) : kMaxDraft;
  t.tokens = fields.integer("decode_length", 1, static_cast<int>(steps));
  require(t.slots.rows <= int64_t{t.size} * t.topk,
          "cache_loc has {} rows, but last_page_lens and topk give {} branches", t.slots.rows,
          t.size * t.topk);
  t.cache_seqlens = fields.output("cache_seqlens_int32");
  t.page_table = fields.table("page_table");
  return t;
}

JoinedTables JoinedTables::bind(Binder& fields) {
  JoinedTables j;
  j.nodes = fields.integer("speculative_num_draft_tokens", 1, kMaxDraft);
  j.shared_lens = fields.lengths("seq_len_a");
  const int requests = batch_size(j.shared_lens);
  j.size = requests * j.nodes;
  j.own_lens = fields.lengths("seq_len_b", j.size);
  j.shared = fields.matrix("page_table_a", requests);
  j.own = fields.matrix("page_table_b", j.size);
  j.joined = fields.table("page_table_dst");
  return j;
}

Columns Columns::bind(Binder& fields) {
  Columns c{Requests::bind(fields)};
  c.lens = fields.lengths("page_kernel_lens", c.requests.size);
  if (fields.has("kv_start_idx")) c.starts = fields.list("kv_start_idx", c.requests.size);
  return c;
}

BlockIndices BlockIndices::bind(Binder& fields) {
  BlockIndices b{Columns::bind(fields)};
  const int page_size = fields.integer("page_size", 1, 4096);
  b.columns.requests.page = Divisor(page_size);
  require(std::has_single_bit(static_cast<unsigned>(page_size)), "page_size is {}; it must be a power of two",
          page_size);
  b.table = fields.output("kv_indices", {.axes = Axes::matrix, .fill = -1});
  return b;
}

}  // namespace lockstep::rules
