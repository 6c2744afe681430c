// Every rule, by the name of its op.
#pragma once

#include <span>
#include <variant>

#include "metadata/rules/append.h"
#include "metadata/rules/chunk_indices.h"
#include "metadata/rules/dflash.h"
#include "metadata/rules/drafts.h"
#include "metadata/rules/flash.h"
#include "metadata/rules/serving.h"
#include "metadata/rules/triton.h"

namespace lockstep::rules {

using Rule =
    std::variant<FlashMetadata, TritonMetadata, ServingMetadata, VirtualBatches, DecodeTables, BranchTables,
                 JoinedTables, BlockIndices, KvIndices, WindowBuffer, UnifiedIndices, ChunkedPrefix, KvSplits,
                 DraftIndices, DraftSlots, ChunkIndices, DraftBlock, AcceptBonus, AppendSlots>;

/// In the order of Rule's alternatives.
inline constexpr std::array<std::string_view, std::variant_size_v<Rule>> kOps{
    "fa_metadata",
    "triton_metadata",
    "serving_metadata",
    "local_virtual_batches",
    "normal_decode_set_metadata",
    "draft_decode_set_expand_metadata",
    "swa_spec_page_table",
    "flashmla_kv_indices",
    "kv_indices",
    "sliding_window_buffer",
    "unified_kv_indices",
    "chunked_prefix",
    "num_kv_splits",
    "draft_decode_kv_indices",
    "draft_cache_locs",
    "chunk_indices",
    "dflash_prepare_draft_block",
    "dflash_accept_bonus",
    "append_slots"};

template <class R>
concept Finishing = requires(const R& rule) { rule.needs_finish(); };

Rule bind_rule(std::string_view op, Binder& fields);

/// For a rule that was bound for sizing.
void measure_on_host(const Rule& rule, int steps, std::span<OutputLayout> layouts);

/// Throws if running the rule would meet a violation. It writes nothing.
void check_on_host(const Rule& rule, int steps);

/// For a rule that passed check_on_host.
void write_on_host(const Rule& rule, int steps);

}  // namespace lockstep::rules
