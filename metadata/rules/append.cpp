#include "metadata/rules/append.h"

#include "metadata/error.h"

namespace lockstep::rules {

AppendSlots AppendSlots::bind(Binder& fields) {
  AppendSlots a{fields.list("cache_seqlens")};
  a.size = batch_size(a.cache_seqlens);
  a.page_size = fields.integer("page_size", 1);
  a.tokens = fields.integer("num_tokens", 0);
  const bool indexed = fields.has("cache_batch_idx");
  if (indexed) a.rows = fields.list("cache_batch_idx", a.size);
  if (fields.has("page_table")) a.page_table = fields.matrix("page_table", indexed ? kAnySize : a.size);
  a.table_rows = a.page_table ? static_cast<int>(a.page_table.rows) : kMaxInt;
  if (fields.has("cu_seqlens_k_new")) {
    a.starts = fields.list("cu_seqlens_k_new", a.size + 1);
  } else {
    require(a.tokens % a.size == 0,
            "num_tokens is {}; without cu_seqlens_k_new it must be a multiple of the batch size, {}",
            a.tokens, a.size);
  }
  a.slots = fields.output("loc", {.dtype = DType::i64});
  a.new_seqlens = fields.output("new_seqlens");
  return a;
}

}  // namespace lockstep::rules
