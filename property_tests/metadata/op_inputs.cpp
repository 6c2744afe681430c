#include "property_tests/metadata/op_inputs.h"

#include <bit>
#include <map>

namespace lockstep::props::serving {
namespace {

/// A draft decode's batch, from which each op takes what it needs.
struct Maker {
  const Model& model;
  const std::vector<RequestPlan>& requests;
  Rng& rng;
  Fields f;

  [[nodiscard]] int64_t size() const { return std::ssize(requests); }
  [[nodiscard]] int longest() const { return std::ranges::max(requests, {}, &RequestPlan::length).length; }

  /// `copies` entries for each request.
  template <class Value>
  Tensor list(Value value, int copies = 1) {
    std::vector<int32_t> values;
    for (const RequestPlan& request : requests) {
      for (int k = 0; k < copies; ++k) values.push_back(static_cast<int32_t>(std::invoke(value, request)));
    }
    return Tensor::of(DType::i32, values);
  }
  template <class Value>
  Tensor scan(Value value) {
    std::vector<int32_t> sums{0};
    for (const RequestPlan& request : requests) sums.push_back(sums.back() + std::invoke(value, request));
    return Tensor::of(DType::i32, sums);
  }
  Tensor random(const Extents& shape, int bound = 100000) {
    const Tensor tensor = Tensor::zeros(DType::i32, shape);
    std::generate_n(tensor.as<int32_t>(), tensor.elements(), [&] { return rng.below(bound); });
    return tensor;
  }
  static int cached(const RequestPlan& request) { return request.length - request.queries; }
  static int64_t total(const Tensor& scan) { return index_values(scan).back(); }

  void virtual_batches() {
    f["attn_chunk_size"] = std::max(model.chunk, model.page_size);
    f["query_start_loc"] = scan(&RequestPlan::queries);
    f["block_table"] = random({size(), ceil_div(longest(), model.page_size)});
  }
  void decode_tables() {
    f["seq_len_delta"] = 1;
    f["max_seq_pages"] = ceil_div(longest() + 1, model.page_size);
    f["page_table"] = random({size(), ceil_div(model.context, model.page_size)});
  }
  void branch_tables() {
    f["last_page_lens"] = list([&](const RequestPlan& r) { return r.length % model.page_size; });
    f["decode_length"] = rng.between(1, model.steps);
    f["cache_loc"] = random({size() * model.topk, model.steps}, 3 * model.page_size);
    f["page_table"] = random({size() * model.topk, model.steps});
  }
  void joined_tables() {
    const int nodes = model.draft_tokens;
    f["page_table_a"] = random({size(), longest()});
    f["page_table_b"] = random({size() * nodes, nodes});
    f["seq_len_a"] = f["seq_lens"];
    f["seq_len_b"] = list([&](const RequestPlan&) { return rng.between(1, nodes); }, nodes);
  }
  void block_indices() {
    f["page_size"] = std::bit_floor(static_cast<unsigned>(model.page_size));
    f["page_kernel_lens"] = f["seq_lens"];
  }
  void kv_indices() {
    f["page_kernel_lens"] = list(&RequestPlan::queries);
    f["kv_start_idx"] = list(cached);
    f["kv_indptr"] = scan(&RequestPlan::queries);
  }
  void window_buffer() { f["sliding_window_size"] = model.window + 1; }
  void unified_indices() {
    const Tensor prefixes = scan(cached);
    const Tensor starts = scan(&RequestPlan::queries);
    f["prefix_kv_indptr"] = prefixes;
    f["prefix_kv_indices"] = index_tensor(index_values(random({total(prefixes)})));
    f["extend_start_loc"] = starts.slice(0, 0, size());
    f["extend_seq_lens"] = list(&RequestPlan::queries);
    f["extend_kv_indices"] = random({total(starts)});
  }
  void chunked_prefix() {
    f["extend_prefix_lens"] = list(cached);
    f["max_chunk_capacity"] = size() * (longest() / 4 + 1);
  }
  void kv_splits() {
    f["num_group"] = model.topk;
    f["seq_lens"] = list([&](const RequestPlan& r) { return r.length * rng.between(1, 100); });
    f["max_kv_splits"] = rng.between(1, 300);
  }
  void drafts() {
    f["positions"] = list(&RequestPlan::length, model.topk);
    f.erase("out_cache_loc");
  }
  void chunk_indices() {
    f["cu_seqlens"] = scan(cached);
    f["chunk_size"] = 64;
  }
  void dflash() {
    f["prefix_lens"] = f["seq_lens"];
    f["block_size"] = model.steps;
    f["mask_token_id"] = 151669;
    f["bonus_tokens"] = random({size()});
    f["candidates"] = random({size(), model.draft_tokens}, 2);
    f["target_top1"] = random({size(), model.draft_tokens}, 2);
  }
  void append() {
    const Tensor starts = scan(&RequestPlan::queries);
    f["cache_seqlens"] = list(cached);
    f["cu_seqlens_k_new"] = starts;
    f["num_tokens"] = total(starts);
    f["page_table"] = random({size(), ceil_div(longest(), model.page_size)});
  }
};

}  // namespace

bool takes_batch(std::string_view op) {
  return op == "fa_metadata" || op == "triton_metadata" || op == "serving_metadata";
}

Fields op_inputs(std::string_view op, const Model& model, const std::vector<RequestPlan>& requests,
                 Rng& rng) {
  static const std::map<std::string_view, void (Maker::*)()> makers{
      {"local_virtual_batches", &Maker::virtual_batches},
      {"normal_decode_set_metadata", &Maker::decode_tables},
      {"draft_decode_set_expand_metadata", &Maker::branch_tables},
      {"swa_spec_page_table", &Maker::joined_tables},
      {"flashmla_kv_indices", &Maker::block_indices},
      {"kv_indices", &Maker::kv_indices},
      {"sliding_window_buffer", &Maker::window_buffer},
      {"unified_kv_indices", &Maker::unified_indices},
      {"chunked_prefix", &Maker::chunked_prefix},
      {"num_kv_splits", &Maker::kv_splits},
      {"draft_decode_kv_indices", &Maker::drafts},
      {"draft_cache_locs", &Maker::drafts},
      {"chunk_indices", &Maker::chunk_indices},
      {"dflash_prepare_draft_block", &Maker::dflash},
      {"dflash_accept_bonus", &Maker::dflash},
      {"append_slots", &Maker::append}};
  Maker maker{model, requests, rng,
              make_batch(model, {{"DECODE", true}, requests}, static_cast<int>(requests.size()), rng)};
  maker.f["topk"] = model.topk;
  (maker.*makers.at(op))();
  return std::move(maker.f);
}

Fields draw_op_inputs(Trial& trial, std::string_view op, Model model, int count) {
  model.encodes = false;
  std::vector<RequestPlan> requests = draw_plan(trial, model, {"DECODE", true}, count).requests;
  for (RequestPlan& request : requests) request.queries = trial.between("new tokens", 1, request.length);
  Rng rng = trial.rng("layout");
  Fields inputs = op_inputs(op, model, requests, rng);
  trial.note(to_string(inputs));
  return inputs;
}

}  // namespace lockstep::props::serving
