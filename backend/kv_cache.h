// Writes to the KV cache on either device, with the same bits.
//
// A cache is [slots, heads, size] or [pages, page size, heads, size]. On the CPU a bad index throws
// InputError before anything is written. On the GPU a call only enqueues kernels, which skip what is bad and
// set `flag`.
#pragma once

#include <span>

#include "backend/error_flag.h"
#include "metadata/transform/fields.h"

namespace lockstep {

/// SGLang's set_kv_buffer.
struct StoreArgs {
  Tensor
      loc;  ///< [tokens]: each token's slot, or -1 to skip it. A slot named twice gets parts of either token.
  Tensor k, v;  ///< [tokens, heads, size]: bf16, fp16 or e4m3. They are not changed.
  Tensor k_cache, v_cache;
  /// fp32, one element each; may be absent. If the cache has another type than the input, a value is divided
  /// by its scale, rounded to the input's type, and converted with no clamp. Otherwise its bits are copied.
  Tensor k_scale, v_scale;
  Tensor mapping;  ///< For a layer in the window pool: full_to_swa_index_mapping, which `loc` goes through.
};

void store_kv(const StoreArgs& args, const ErrorFlag& flag = ErrorFlag(), gpu::Stream stream = nullptr);

/// SGLang's set_mla_kv_buffer, as arguments for store_kv: each row of `cache` gets the latent part and then
/// the rotary one, converted but never scaled.
StoreArgs mla_store(const Tensor& loc, const Tensor& latent, const Tensor& rotary, const Tensor& cache);

/// One layer's K or V, or its MLA cache. Each slot must be contiguous.
struct PooledCache {
  Tensor cache;
  bool in_window_pool = false;
};

/// Before a draft with topk > 1 and pages: copies each request's last, partial page to the first page of
/// every other branch. Fields: req_to_token, req_pool_indices, seq_lens, page_size, speculative_eagle_topk,
/// speculative_num_steps, and optionally encoder_lens, full_to_swa_index_mapping and, to skip padding,
/// raw_bs.
void copy_partial_pages(const Fields& batch, std::span<const PooledCache> caches,
                        const ErrorFlag& flag = ErrorFlag(), gpu::Stream stream = nullptr);

/// After a verify: moves the K/V of each request's accepted nodes to the columns that follow seq_lens, the
/// length before the verify. Fields: req_to_token, req_pool_indices, seq_lens, speculative_num_draft_tokens,
/// the same optional ones, and accept_index [batch, depth], whose rows hold the accepted nodes from the root
/// down as request * speculative_num_draft_tokens + node, and then -1.
void move_accepted_paths(const Fields& batch, std::span<const PooledCache> caches,
                         const ErrorFlag& flag = ErrorFlag(), gpu::Stream stream = nullptr);

}  // namespace lockstep
