// One attention layer of a model, and the tensors of one call to it.
#pragma once

#include <optional>

#include "metadata/attention/args.h"

namespace lockstep {

enum class LayerKind : uint8_t {
  causal,
  encoder_only,  ///< A query sees later tokens too, and a window reaches both ways.
  cross          ///< A query sees all the encoder's tokens, whatever the window and the chunk.
};

struct Layer {
  LayerKind kind = LayerKind::causal;
  int64_t sliding_window_size = -1;  ///< A query sees itself and this many earlier tokens. Negative: all.
  int64_t attention_chunk_size = 0;  ///< Local attention. 0: off.
  std::optional<double> scaling;     ///< Default: 1 / sqrt(the query's size).
  double logit_cap = 0;
  int64_t xai_temperature_len = 0;
  Tensor sinks;

  /// [slots, heads, size] or [pages, page size, heads, size]. An MLA layer has no v_cache, and each row of
  /// its k_cache is `latent_size` latent columns and then the rotary ones.
  Tensor k_cache, v_cache;
  int64_t latent_size = 0;
  bool in_window_pool = false;  ///< Its slots go through full_to_swa_index_mapping.
  Tensor k_scale, v_scale;      ///< fp32, one element each, for an fp8 cache. MLA is never scaled.
};

/// All [tokens, heads, size], with the requests back to back. Rows past the batch's queries are not computed.
struct LayerCall {
  Tensor q;
  Tensor k, v;  ///< The new tokens, which are stored first. Absent if the cache has them already.
  /// MLA: the rotary parts, if `q` and `k` hold only the latent ones. `v` is unused.
  Tensor q_rope, k_rope;
  AttentionResult result;  ///< Its LSE is [heads, tokens], and may be absent.

  int64_t step = 0;  ///< Of a draft decode whose batch covers all steps.
  /// The full pool's slots for `k` and `v`. By default they follow req_to_token, and padding is not stored.
  /// A cross-attention layer, whose `k` and `v` are the encoder's, has no default.
  Tensor out_cache_loc;
};

}  // namespace lockstep
