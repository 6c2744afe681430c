// The arguments of one attention call. Names follow flash_attn_with_kvcache where it has one.
#pragma once

#include <array>
#include <optional>

#include "metadata/attention/problem.h"
#include "metadata/tensor.h"

namespace lockstep {

/// Index tensors may be int32 or int64. Every tensor may be strided, except along its last axis.
struct AttentionArgs {
  /// [tokens, heads, dk] with cu_seqlens_q, else [batch, queries, heads, dk]. bf16, fp16 or e4m3.
  Tensor q;
  /// Absorbed MLA: the query's latent part, shaped like q with dv columns. It multiplies v_cache, while q
  /// and k_cache are the rotary parts. Instead, q and k_cache may hold both parts, latent first, with
  /// dk above 256 and v_cache a view of k_cache's first columns.
  Tensor qv;
  /// [pages, page size, kv heads, d], or [slots, kv heads, d] for pages of one slot. Both have q's type,
  /// or both are e4m3.
  Tensor k_cache, v_cache;
  Tensor cu_seqlens_q;  ///< [batch + 1]. Rows of q past its last entry are not computed.

  // A sequence lists its keys in one of four forms.
  //   paged:  page_table [batch, columns] and cache_seqlens
  //   dense:  no table; sequence b is page b, whole if cache_seqlens is absent
  //   packed: cu_seqlens_k [batch + 1] over the slots; cache_seqlens, if given, shortens each sequence
  //   CSR:    kv_indptr [batch + 1] over the slots in kv_indices
  Tensor page_table, cache_seqlens, cu_seqlens_k, kv_indptr, kv_indices;
  Tensor cache_batch_idx;  ///< [batch]: the row of page_table, or the dense page, of each sequence.
  Tensor cache_leftpad;    ///< [batch]: the keys are columns [cache_leftpad, cache_seqlens).

  /// [batch]: the position in the history of the first listed key (window_kv_offsets). Default 0.
  Tensor key_offsets;
  /// [batch]: the position of the first query. Default: the last query sits on the last listed key.
  Tensor query_offsets;

  /// Trees. Query t's history is its sequence's listed keys, then the first tail_lens[t] slots of row t of
  /// tail_slots [tokens, depth]. The last of those is the query's own token.
  Tensor tail_slots, tail_lens;
  KeyPart key_part = KeyPart::all;

  /// uint8, flat. Sequence b has a [queries, key_offsets[b] + listed keys] block at mask_indptr[b].
  /// It replaces `causal`. A query's position counts only the new tokens that it sees, so in a tree it
  /// follows the depth.
  Tensor custom_mask, mask_indptr;

  Tensor sinks;                            ///< [heads]: fp32, bf16 or fp16.
  Tensor q_descale, k_descale, v_descale;  ///< fp32: [batch, kv heads], or one element for all.

  std::optional<double> softmax_scale;  ///< Default: 1 / sqrt(columns of q and qv).
  bool causal = false;
  int64_t window_left = -1, window_right = -1;  ///< Inclusive. Negative: no bound.
  int64_t attention_chunk = 0;                  ///< Local attention. 0: off.
  double softcap = 0;                           ///< 0: off.
  int64_t xai_temperature_len = 0;              ///< 0 or -1: off.

  // These change the GPU's schedule and never the bits.
  int64_t num_splits = 0;    ///< 0 and 1 leave the choice to the kernel; n > 1 asks for n parts.
  int64_t max_seqlen_q = 0;  ///< A hint. 0: unknown.
};

struct AttentionResult {
  Tensor out;  ///< Shaped like q with dv columns. It has q's type, or bf16 if q is e4m3.
  Tensor lse;  ///< fp32, natural log: [heads, tokens] or [batch, heads, queries]. May be absent.
};

struct AttentionTensor {
  const char* name;
  Tensor AttentionArgs::* member;
};

/// Every tensor argument, for code that treats them alike.
inline constexpr auto kAttentionTensors = std::to_array<AttentionTensor>({
    {"q", &AttentionArgs::q},
    {"qv", &AttentionArgs::qv},
    {"k_cache", &AttentionArgs::k_cache},
    {"v_cache", &AttentionArgs::v_cache},
    {"cu_seqlens_q", &AttentionArgs::cu_seqlens_q},
    {"page_table", &AttentionArgs::page_table},
    {"cache_seqlens", &AttentionArgs::cache_seqlens},
    {"cu_seqlens_k", &AttentionArgs::cu_seqlens_k},
    {"kv_indptr", &AttentionArgs::kv_indptr},
    {"kv_indices", &AttentionArgs::kv_indices},
    {"cache_batch_idx", &AttentionArgs::cache_batch_idx},
    {"cache_leftpad", &AttentionArgs::cache_leftpad},
    {"key_offsets", &AttentionArgs::key_offsets},
    {"query_offsets", &AttentionArgs::query_offsets},
    {"tail_slots", &AttentionArgs::tail_slots},
    {"tail_lens", &AttentionArgs::tail_lens},
    {"custom_mask", &AttentionArgs::custom_mask},
    {"mask_indptr", &AttentionArgs::mask_indptr},
    {"sinks", &AttentionArgs::sinks},
    {"q_descale", &AttentionArgs::q_descale},
    {"k_descale", &AttentionArgs::k_descale},
    {"v_descale", &AttentionArgs::v_descale},
});

/// Checks types, shapes and scalars, and resolves the defaults. It reads no tensor's contents.
AttentionProblem describe(const AttentionArgs& args);

/// Likewise, and checks `result` and binds it as the problem's output.
AttentionProblem describe(const AttentionArgs& args, const AttentionResult& result);

/// Checks every length, offset and page that a problem in host memory would use.
void check_values(const AttentionProblem& problem);

/// Throws InputError if `faults`, which has a bit for each Fault that the kernels met, is not zero.
void refuse_faults(uint32_t faults);

struct ResultLayout {
  DType out_type;
  Extents out_shape, lse_shape;
};

/// For arguments that `describe` accepts.
ResultLayout result_layout(const AttentionArgs& args);

}  // namespace lockstep
