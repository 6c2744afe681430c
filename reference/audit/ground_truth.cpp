#include "reference/audit/ground_truth.h"

#include <array>

namespace lockstep::audit {
namespace {

const std::string& mode_of(const Fields& batch) { return std::get<std::string>(batch.at("forward_mode")); }

std::vector<int64_t> values(const Fields& batch, std::string_view name) {
  return index_values(tensor_field(batch, name));
}

}  // namespace

const char* name_of(LayerType type) {
  constexpr std::array kNames{"full", "window", "local", "cross"};
  return kNames.at(static_cast<size_t>(type));
}

GroundTruth::GroundTruth(const Fields& batch)
    : page_size(integer_field(batch, "page_size", 1)),
      window(integer_field(batch, "sliding_window_size", -1)),
      chunk(integer_field(batch, "attention_chunk_size", 0)),
      verifies(mode_of(batch) == "TARGET_VERIFY"),
      drafts(mode_of(batch) == "DECODE" && integer_field(batch, "is_draft_decode", 0) != 0),
      extends(!verifies && mode_of(batch) != "DECODE" && mode_of(batch) != "IDLE"),
      is_tree((verifies || drafts) && integer_field(batch, "speculative_eagle_topk", 0) > 1),
      has_encoder(tensor_field(batch, "encoder_lens").present),
      table_(tensor_field(batch, "req_to_token")),
      mask_(verifies && is_tree ? tensor_field(batch, "custom_mask") : Tensor()),
      rows_(values(batch, "req_pool_indices")),
      lengths_(values(batch, "seq_lens")),
      extend_lens_(extends ? values(batch, "extend_seq_lens") : Slots()),
      encoders_(values(batch, "encoder_lens")),
      mapping_(values(batch, "full_to_swa_index_mapping")),
      draft_slots_(drafts && is_tree ? values(batch, "out_cache_loc") : Slots()),
      real_(integer_field(batch, "raw_bs", std::ssize(rows_))),
      topk_(std::max<int64_t>(integer_field(batch, "speculative_eagle_topk", 1), 1)),
      steps_(integer_field(batch, "speculative_num_steps", 0)),
      draft_tokens_(integer_field(batch, "speculative_num_draft_tokens", 0)),
      step_(drafts ? integer_field(batch, "speculative_step_id", 0) : 0) {
  for (const int64_t length : lengths_)
    mask_starts_.push_back(mask_starts_.back() + draft_tokens_ * (length + draft_tokens_));
}

int64_t GroundTruth::query_count(int request) const {
  if (extends) return extend_lens_.empty() ? steps_ + 1 : extend_lens_[request];
  if (verifies) return draft_tokens_;
  return drafts ? topk_ : 1;
}

std::vector<QueryId> GroundTruth::queries() const {
  std::vector<QueryId> all;
  for (int b = 0; b < real_; ++b) {
    for (int i = 0; i < query_count(b); ++i) all.push_back({b, i, static_cast<int>(all.size())});
  }
  return all;
}

std::vector<LayerType> GroundTruth::layers() const {
  std::vector<LayerType> all{LayerType::full};
  if (window >= 0) all.push_back(LayerType::window);
  if (chunk > 0) all.push_back(LayerType::local);
  if (has_encoder) all.push_back(LayerType::cross);
  return all;
}

Slots GroundTruth::tokens(int request, int64_t begin, int64_t end) const {
  const int32_t* row = table_.as<int32_t>() + rows_[request] * table_.strides[0] + encoder(request);
  return {row + begin, row + end};
}

Slots GroundTruth::branch(QueryId query) const {
  if (!draft_slots_.empty()) {
    const auto first = draft_slots_.begin() + query.token * steps_;
    return {first, first + step_ + 1};
  }
  const int64_t partial = (encoder(query.request) + length(query.request)) % page_size;
  const int64_t first =
      length(query.request) + query.index * (page_size == 1 ? steps_ : round_up(partial + steps_, page_size));
  return tokens(query.request, first, first + step_ + 1);
}

Slots GroundTruth::history(QueryId query) const {
  const int b = query.request;
  const int64_t prefix = length(b);
  if (extends) return tokens(b, 0, prefix - query_count(b) + query.index + 1);
  Slots slots = tokens(b, 0, prefix);
  if (drafts) std::ranges::copy(branch(query), std::back_inserter(slots));
  if (!verifies) return slots;
  const Slots nodes = tokens(b, prefix, prefix + draft_tokens_);
  const int64_t row = mask_starts_[b] + query.index * (prefix + draft_tokens_) + prefix;
  for (int j = 0; j <= query.index; ++j) {
    if (!mask_ || mask_.as<uint8_t>()[row + j] != 0) slots.push_back(nodes[j]);
  }
  return slots;
}

Slots GroundTruth::visible(QueryId query, LayerType layer) const {
  if (layer == LayerType::cross) return tokens(query.request, -encoder(query.request), 0);
  Slots slots = history(query);
  const int64_t position = std::max<int64_t>(std::ssize(slots) - 1, 0);
  if (layer == LayerType::window)
    slots.erase(slots.begin(), slots.begin() + std::max<int64_t>(position - window, 0));
  if (layer == LayerType::local) slots.erase(slots.begin(), slots.begin() + position / chunk * chunk);
  return in_pool(std::move(slots), layer);
}

Slots GroundTruth::in_pool(Slots slots, LayerType layer) const {
  if (mapping_.empty() || layer == LayerType::full || layer == LayerType::cross) return slots;
  for (int64_t& slot : slots) slot = 0 <= slot && slot < std::ssize(mapping_) ? mapping_[slot] : -1;
  return slots;
}

Slots GroundTruth::without_copies(Slots slots, QueryId query, LayerType layer) const {
  if (!drafts || !is_tree) return slots;
  const int64_t end = length(query.request);
  const int64_t partial = (encoder(query.request) + end) % page_size;
  const int64_t first_copy = in_pool(branch(query), layer).front() - partial;
  const Slots originals = in_pool(tokens(query.request, end - partial, end), layer);
  for (int64_t& slot : slots) {
    if (first_copy <= slot && slot < first_copy + partial) slot = originals[slot - first_copy];
  }
  return slots;
}

}  // namespace lockstep::audit
