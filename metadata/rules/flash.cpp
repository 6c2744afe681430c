#include "metadata/rules/flash.h"

#include "metadata/error.h"

namespace lockstep::rules {
namespace {

// Output names must be literals, and every record has these five.
#define LOCKSTEP_RECORD(fields, prefix, wanted)                                                              \
  Record {                                                                                                   \
    (fields).output(prefix "cache_seqlens_int32", {}, wanted),                                               \
        (fields).number(prefix "max_seq_len_q", wanted), (fields).output(prefix "cu_seqlens_q", {}, wanted), \
        (fields).output(prefix "cu_seqlens_k", {}, wanted), (fields).table(prefix "page_table", wanted)      \
  }

LocalRecord bind_local(Binder& fields, bool wanted) {
  return {fields.output("metadata.local_attn_metadata.local_query_start_loc", {}, wanted),
          fields.output("metadata.local_attn_metadata.local_seqused_k", {}, wanted),
          fields.table("metadata.local_attn_metadata.local_block_table", wanted),
          fields.number("metadata.local_attn_metadata.local_max_query_len", wanted),
          fields.number("metadata.local_attn_metadata.local_max_seq_len", wanted)};
}

}  // namespace

Paths Paths::bind(Binder& fields, const Batch& batch) {
  Paths paths;
  const Tensor& mask = fields.bytes("custom_mask");
  const bool has_slots = fields.has("out_cache_loc");
  if (!batch.is_tree()) return paths;
  const int64_t queries = int64_t{batch.size()} * batch.fixed_queries();
  require(queries < kMaxInt, "the batch has {} queries; the number must fit in int32", queries);
  if (batch.mode == Mode::verify) {
    const Variable& real = batch.requests.real;
    require(mask || (!real.held && real.value == 0),
            "custom_mask is missing; TARGET_VERIFY with speculative_eagle_topk above 1 needs it");
    paths.mask = {{mask.data}, "custom_mask", mask ? mask.elements() : 0};
  } else if (has_slots) {
    paths.draft_slots = fields.flat("out_cache_loc");
  }
  return paths;
}

FlashMetadata FlashMetadata::bind(Binder& fields) {
  FlashMetadata m{{Batch::bind(fields)}};
  const Batch& batch = m.batch;
  const bool encodes = batch.encoder_lens.present;
  require(!(encodes && batch.mode == Mode::draft_decode && batch.branches.own_pages()),
          "page_size is {} and speculative_eagle_topk is {}: the expand record cannot say where a branch's "
          "first page passes from the encoder to the decoder; use the serving backend, or page_size 1",
          batch.branches.page_size, batch.branches.topk);
  m.paths = Paths::bind(fields, batch);
  m.main = LOCKSTEP_RECORD(fields, "metadata.", true);
  m.max_seq_len_k = fields.number("metadata.max_seq_len_k");
  m.swa_page_table = fields.table("metadata.swa_page_table", batch.requests.has_mapping());
  if (encodes && batch.requests.page.value() > 1) m.cache_leftpad = fields.output("metadata.cache_leftpad");
  m.encoder = {fields.output("metadata.encoder_lens_int32", {}, encodes),
               fields.output("metadata.encoder_cu_seqlens_k", {}, encodes),
               fields.table("metadata.encoder_page_table", encodes)};
  m.encoder_max_seq_len_k = fields.number("metadata.encoder_max_seq_len_k");
  m.local = bind_local(fields, batch.chunk > 0);
  m.swa_spec = LOCKSTEP_RECORD(fields, "metadata.swa_spec_metadata.", batch.is_tree() && batch.window >= 0);
  m.expand = {LOCKSTEP_RECORD(fields, "metadata_expand.", batch.is_tree())};
  return m;
}

VirtualBatches VirtualBatches::bind(Binder& fields) {
  VirtualBatches v;
  v.seq_lens = fields.lengths("seq_lens");
  v.size = batch_size(v.seq_lens);
  v.query_starts = fields.lengths("query_start_loc", v.size + 1);
  v.block_table = fields.matrix("block_table", v.size);
  v.page_size = fields.integer("page_size", 1, kMaxPageSize);
  v.chunks = {fields.integer("attn_chunk_size", 1)};
  require(v.chunks.size % v.page_size == 0, "attn_chunk_size is {}; it must be a multiple of page_size, {}",
          v.chunks.size, v.page_size);
  v.query_lens = fields.output("seqlens_q_local");
  v.query_starts_local = fields.output("cu_seqlens_q_local");
  v.key_lens = fields.output("seqlens_k_local");
  v.table = fields.table("block_table_local");
  return v;
}

}  // namespace lockstep::rules
