#include "metadata/rules/serving.h"

namespace lockstep::rules {

ServingMetadata ServingMetadata::bind(Binder& fields) {
  ServingMetadata m{Batch::bind(fields, false)};
  const Batch& batch = m.batch;
  m.paths = Paths::bind(fields, batch);
  if (batch.mode == Mode::draft_decode && !fields.has("speculative_step_id"))
    m.steps = batch.branches.steps - 1;
  m.cascade = fields.flag("cascade");
  const bool encodes = batch.encoder_lens.present;
  const bool tree = batch.is_tree();
  const bool mapped = batch.requests.has_mapping();
  m.cache_seqlens = fields.table("cache_seqlens");
  m.cu_seqlens_q = fields.output("cu_seqlens_q");
  m.cache_leftpad = fields.output("cache_leftpad", {}, encodes);
  m.tail_lens = fields.table("tail_lens", tree);
  m.encoder_lens = fields.output("encoder_seqlens", {}, encodes);
  m.encoder_page_table = fields.table("encoder_page_table", encodes);
  m.full = {fields.table("page_table"), fields.table("tail_slots", tree), fields.table("store_slots")};
  m.window = {fields.table("swa_page_table", mapped), fields.table("swa_tail_slots", tree && mapped),
              fields.table("swa_store_slots", mapped)};
  return m;
}

}  // namespace lockstep::rules
