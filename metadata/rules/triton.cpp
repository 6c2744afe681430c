#include "metadata/rules/triton.h"

#include "metadata/error.h"
#include "metadata/rules/drafts.h"

namespace lockstep::rules {

SplitRule SplitRule::bind(Binder& fields, int context) {
  constexpr int kMaxHeads = 1 << 16;
  constexpr int kDefaultTile = 256;
  const bool deterministic = fields.flag("enable_deterministic");
  const int tile = fields.integer_or("split_tile_size", deterministic ? kDefaultTile : 0, 1);
  SplitRule rule{fields.integer("max_kv_splits", 1), deterministic ? tile : 0,
                 std::max(fields.integer("device_core_count", -kMaxInt, kMaxBatch), 0)};
  if (tile > 0 && context > 0) rule.most = (context - 1) / tile + 1;
  if (fields.flag("static_kv_splits")) rule.cores = 0;
  const int heads = fields.integer("num_head", 1, kMaxHeads);
  const int group = heads / fields.integer("num_kv_head", 1, heads);
  rule.blocks = ceil_div(heads, std::min(group, 16));
  return rule;
}

KvSplits KvSplits::bind(Binder& fields) {
  KvSplits k{fields.lengths("seq_lens")};
  k.size = batch_size(k.seq_lens);
  k.group = fields.integer_or("num_group", 1, 1, kMaxDraft);
  k.rule = SplitRule::bind(fields);
  k.splits = fields.output("num_kv_splits");
  return k;
}

TritonMetadata TritonMetadata::bind(Binder& fields) {
  TritonMetadata m{Batch::bind(fields)};
  const Batch& batch = m.batch;
  m.split_rule = SplitRule::bind(fields, batch.requests.context);
  const bool decodes = m.decodes();
  const bool windowed = batch.window >= 0;
  constexpr OutputKind kWide{.dtype = DType::i64};
  const OutputKind splits{.fill = batch.in_graph() ? m.split_rule.most : 0};
  m.kv_indptr = fields.output("kv_indptr");
  m.kv_indices = fields.output("kv_indices", kWide);
  m.qo_indptr = fields.output("qo_indptr", {}, !decodes);
  m.mask_indptr = fields.output("mask_indptr", kWide, batch.mode == Mode::verify);
  m.max_extend_len = fields.number("max_extend_len", !decodes);
  m.splits = fields.output("num_kv_splits", splits, decodes);
  m.window_indptr = fields.output("window_kv_indptr", {}, windowed);
  m.window_indices = fields.output("window_kv_indices", kWide, windowed);
  m.window_splits = fields.output("window_num_kv_splits", splits, windowed && decodes);
  const bool plain_decode = decodes && batch.mode != Mode::draft_decode && !batch.in_graph();
  m.window_offsets = fields.output("window_kv_offsets", {}, windowed && !plain_decode);
  return m;
}

Drafts Drafts::bind(Binder& fields) {
  Drafts d{Requests::bind(fields)};
  d.seq_lens = fields.lengths("seq_lens", d.requests.size);
  d.branches = {fields.integer("topk", 1, kMaxDraft), fields.integer("speculative_num_steps", 1, kMaxDraft),
                fields.integer("page_size", 1, kMaxPageSize)};
  return d;
}

DraftIndices DraftIndices::bind(Binder& fields) {
  DraftIndices d{Drafts::bind(fields)};
  if (fields.has("positions")) d.positions = fields.list("positions", d.drafts.rows());
  fields.repeat(d.drafts.branches.steps);
  d.indptr = fields.output("kv_indptr");
  d.indices = fields.output("kv_indices", {.dtype = DType::i64});
  return d;
}

DraftSlots DraftSlots::bind(Binder& fields) {
  return {Drafts::bind(fields), fields.output("out_cache_loc", {.dtype = DType::i64})};
}

}  // namespace lockstep::rules
