#include "metadata/rules/csr.h"

#include "metadata/error.h"

namespace lockstep::rules {

KvIndices KvIndices::bind(Binder& fields) {
  KvIndices k{Columns::bind(fields)};
  k.indptr = fields.list("kv_indptr", k.columns.requests.size + 1);
  k.indices = fields.output("kv_indices");
  return k;
}

WindowBuffer WindowBuffer::bind(Binder& fields) {
  WindowBuffer w{Requests::bind(fields)};
  w.requests.bind_mapping(fields);
  w.seq_lens = fields.lengths("seq_lens", w.requests.size);
  w.size = fields.integer("sliding_window_size", 0);
  w.indptr = fields.output("window_kv_indptr");
  w.indices = fields.output("window_kv_indices", {.dtype = DType::i64});
  w.lens = fields.output("window_kv_lens");
  w.offsets = fields.output("window_kv_offsets");
  return w;
}

UnifiedIndices UnifiedIndices::bind(Binder& fields) {
  UnifiedIndices u;
  u.extend_lens = fields.lengths("extend_seq_lens");
  u.size = batch_size(u.extend_lens);
  u.prefix_indptr = fields.lengths("prefix_kv_indptr", u.size + 1);
  u.prefix_indices = fields.flat("prefix_kv_indices");
  u.extend_starts = fields.list("extend_start_loc", u.size);
  u.extend_indices = fields.flat("extend_kv_indices");
  u.indptr = fields.output("unified_kv_indptr");
  u.indices = fields.output("unified_kv_indices", {.dtype = DType::i64});
  u.prefix_lens = fields.output("prefix_lens");
  return u;
}

ChunkedPrefix ChunkedPrefix::bind(Binder& fields) {
  constexpr int kDefaultCapacity = 131072;
  ChunkedPrefix c{Requests::bind(fields)};
  c.prefix_lens = fields.lengths("extend_prefix_lens", c.requests.size);
  const int capacity = fields.integer_or("max_chunk_capacity", kDefaultCapacity, 1);
  require(capacity >= c.requests.size,
          "max_chunk_capacity is {}; it must hold a token of each of the {} requests", capacity,
          c.requests.size);
  c.chunk = capacity / c.requests.size;
  const auto output = [&](FieldName name, Axes axes) {
    return fields.output(name, {.axes = axes, .optional = true});
  };
  c.count = fields.number("num_prefix_chunks");
  c.chunk_len = output("prefix_chunk_len", Axes::number);
  c.starts = output("prefix_chunk_starts", Axes::matrix);
  c.lens = output("prefix_chunk_seq_lens", Axes::matrix);
  c.cu_lens = output("prefix_chunk_cu_seq_lens", Axes::matrix);
  c.max_lens = output("prefix_chunk_max_seq_lens", Axes::list);
  c.num_tokens = output("prefix_chunk_num_tokens", Axes::list);
  c.indices = output("prefix_chunk_kv_indices", Axes::list);
  return c;
}

}  // namespace lockstep::rules
