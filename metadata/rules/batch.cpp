#include "metadata/rules/batch.h"

#include <array>

#include "metadata/error.h"

namespace lockstep::rules {
namespace {

constexpr auto kModes = std::to_array<std::pair<std::string_view, Mode>>({
    {"DECODE", Mode::decode},
    {"IDLE", Mode::idle},
    {"EXTEND", Mode::extend},
    {"MIXED", Mode::extend},
    {"SPLIT_PREFILL", Mode::extend},
    {"TARGET_VERIFY", Mode::verify},
    {"DRAFT_EXTEND", Mode::draft_extend},
    {"DRAFT_EXTEND_V2", Mode::draft_extend_v2},
});

Mode bind_mode(Binder& fields) {
  const std::string& name = fields.text("forward_mode");
  const auto* found = std::ranges::find(kModes, name, &std::pair<std::string_view, Mode>::first);
  require(found != kModes.end(),
          "forward_mode is \"{}\"; it must be DECODE, IDLE, EXTEND, MIXED, SPLIT_PREFILL, TARGET_VERIFY, "
          "DRAFT_EXTEND or DRAFT_EXTEND_V2",
          name);
  if (!fields.flag("is_draft_decode")) return found->second;
  require(found->second == Mode::decode || found->second == Mode::idle,
          "is_draft_decode is 1, but forward_mode is {}; draft decode is a kind of DECODE", name);
  return found->second == Mode::idle ? Mode::idle : Mode::draft_decode;
}

void bind_extend(Binder& fields, Batch& batch) {
  const bool has_lens = fields.has("extend_seq_lens");
  const bool has_prefix = fields.has("extend_prefix_lens");
  if (!batch.extends()) return;
  if (has_lens || batch.mode != Mode::draft_extend_v2) {
    batch.extend_lens = fields.lengths("extend_seq_lens", batch.size());
  }
  if (has_prefix) batch.prefix_lens = fields.list("extend_prefix_lens", batch.size());
}

void bind_speculation(Binder& fields, Batch& batch, bool stack_steps) {
  const bool needs_steps =
      batch.mode == Mode::draft_decode || (batch.extends() && (batch.in_graph() || !batch.extend_lens));
  const auto count = [&](FieldName name, bool needed) {
    return needed ? fields.integer(name, 1, kMaxDraft) : fields.integer_or(name, 0, 0, kMaxDraft);
  };
  batch.branches = {std::max(count("speculative_eagle_topk", false), 1),
                    count("speculative_num_steps", needs_steps), batch.requests.page.value()};
  batch.draft_tokens = count("speculative_num_draft_tokens", batch.mode == Mode::verify);
  batch.tree = batch.mode >= Mode::draft_decode && batch.branches.topk > 1;
  const bool one_step = fields.has("speculative_step_id");
  if (batch.mode != Mode::draft_decode) return;
  if (one_step) {
    batch.first_step = fields.integer("speculative_step_id", 0, batch.branches.steps - 1);
    return;
  }
  require(batch.branches.steps > 1, "speculative_num_steps is 1, which leaves draft decode no step to run");
  if (stack_steps) fields.repeat(batch.branches.steps - 1);
}

void bind_graph(Binder& fields, Batch& batch) {
  batch.max_bs = fields.integer_or("max_bs", 0, 1, kMaxBatch);
  batch.requests.real = fields.variable("raw_bs", batch.size(), batch.size());
  if (!batch.in_graph()) return;
  require(batch.size() <= batch.max_bs, "the batch has {} requests, but max_bs is {}", batch.size(),
          batch.max_bs);
  require(batch.mode != Mode::extend,
          "forward_mode is {}; there are graphs only for decode, verify and drafts",
          fields.text("forward_mode"));
}

void bind_layers(Binder& fields, Batch& batch) {
  batch.window = fields.integer_or("sliding_window_size", -1, -1, kMaxInt - 1);
  batch.chunk = fields.integer_or("attention_chunk_size", 0, 1);
  require(batch.chunk % batch.requests.page.value() == 0,
          "attention_chunk_size is {}; it must be a multiple of page_size, {}", batch.chunk,
          batch.requests.page.value());
  if (fields.flag("is_encoder_decoder") || fields.has("encoder_lens")) {
    batch.encoder_lens = fields.lengths("encoder_lens", batch.size());
  }
}

}  // namespace

Requests Requests::bind(Binder& fields, int least) {
  Requests r{fields.matrix("req_to_token"), fields.list("req_pool_indices")};
  require(!r.req_to_token.wide, "req_to_token has type int64; its slots must be int32");
  r.size = r.real.value = batch_size(r.indices, least);
  r.context = static_cast<int>(r.req_to_token.columns);
  r.slots = fields.has("num_slots") ? fields.integer("num_slots", 1) : r.to_window.slots;
  r.to_window.slots = r.slots;
  return r;
}

void Requests::bind_mapping(Binder& fields) {
  if (!fields.has("full_to_swa_index_mapping")) return;
  const Input mapping = fields.flat("full_to_swa_index_mapping");
  require(mapping.rows >= 1 && mapping.rows <= kMaxInt,
          "full_to_swa_index_mapping has {} entries; it needs one for each slot", mapping.rows);
  to_window = {std::min(slots, mapping.rows), {}, mapping, static_cast<int>(mapping.rows)};
}

Batch Batch::bind(Binder& fields, bool stack_steps) {
  Batch batch;
  batch.mode = bind_mode(fields);
  Requests& requests = batch.requests;
  requests = Requests::bind(fields, batch.mode == Mode::idle ? 0 : 1);
  if (batch.size() == 0) fields.skip();
  requests.page = Divisor(fields.integer("page_size", 1, kMaxPageSize));
  requests.bind_mapping(fields);
  const int context = fields.integer_or("context_len", requests.context, 1);
  require(context == requests.context || batch.size() == 0,
          "context_len is {}, but req_to_token has {} columns", context, requests.context);
  batch.seq_lens = fields.lengths("seq_lens", batch.size());
  bind_graph(fields, batch);
  bind_extend(fields, batch);
  bind_speculation(fields, batch, stack_steps);
  bind_layers(fields, batch);
  return batch;
}

}  // namespace lockstep::rules
