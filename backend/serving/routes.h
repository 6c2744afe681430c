// From a layer and a prepared batch to the arguments of its store and its attention.
#pragma once

#include "backend/kv_cache.h"
#include "backend/serving/layer.h"

namespace lockstep {

/// The outputs of serving_metadata, and what the host knows of the batch.
struct PreparedBatch {
  struct Tables {
    Tensor page_table, tail_slots, store_slots;
  };

  Tensor cache_seqlens, cu_seqlens_q, cache_leftpad, tail_lens, encoder_seqlens, encoder_page_table;
  Tables full, window;
  Tensor mapping;
  int64_t page_size = 1;
  int64_t max_queries = 0;  ///< Of one request. At first the mean, which is right unless the batch extends.
  bool speculative = false;

  PreparedBatch(const Fields& batch, const Fields& outputs, const Fields& config);

  [[nodiscard]] int64_t queries() const { return full.store_slots.shape[1]; }
};

/// The call without the rows that follow the batch's queries.
LayerCall trimmed(const PreparedBatch& batch, LayerCall call);

/// The layer's scale, cap, temperature, sinks and mask, and no tensor of the call.
AttentionArgs layer_args(const Layer& layer);

/// Refuses a combination that has no meaning.
AttentionArgs attention_args(const PreparedBatch& batch, const Layer& layer, const LayerCall& call);

/// For a call that has `k`.
StoreArgs store_args(const PreparedBatch& batch, const Layer& layer, const LayerCall& call);

}  // namespace lockstep
