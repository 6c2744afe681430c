#include "property_tests/metadata/batches.h"

#include <fmt/format.h>

#include <numeric>

namespace lockstep::props::serving {
namespace {

std::vector<int> shuffled(int first, int count, Rng& rng) {
  std::vector<int> values(count);
  std::iota(values.begin(), values.end(), first);
  rng.shuffle(values);
  return values;
}

int branch_stride(const Model& model, int columns) {
  return model.topk == 1 ? model.steps : round_up(columns % model.page_size + model.steps, model.page_size);
}

int used_columns(const Model& model, BatchMode mode, const RequestPlan& request) {
  const int columns = request.encoder + request.length;
  if (mode.drafts) return columns + (model.topk - 1) * branch_stride(model, columns) + model.steps;
  return columns + (mode.is("TARGET_VERIFY") ? model.draft_tokens : 0);
}

Tensor make_table(const Model& model, const BatchPlan& plan, const std::vector<int>& rows, int slots,
                  Rng& rng) {
  const int size = model.page_size;
  const Tensor table = Tensor::zeros(DType::i32, {std::ssize(rows), model.context});
  const int64_t leftovers = rng.below(3);
  std::generate_n(table.as<int32_t>(), table.elements(),
                  [&] { return leftovers == 0 ? 0 : rng.between(1 - leftovers, slots - 1); });
  std::vector<int> pages = shuffled(1, slots / size - 1, rng);
  const int32_t* previous = nullptr;
  int shareable = 0;
  for (size_t b = 0; b < plan.requests.size(); ++b) {
    const RequestPlan& request = plan.requests[b];
    int32_t* row = table.as<int32_t>() + int64_t{rows[b]} * model.context;
    const int cached = request.encoder + request.length - (plan.mode.extends() ? request.queries : 1);
    const int shared = rng.below(3) == 0 ? std::max(std::min(shareable, cached), 0) / size * size : 0;
    std::copy_n(previous, shared, row);
    for (int j = shared; j < used_columns(model, plan.mode, request); ++j) {
      row[j] = j % size > 0 ? row[j - 1] + 1 : pages.back() * size;
      if (j % size == 0) pages.pop_back();
    }
    previous = row;
    shareable = cached;
  }
  return table;
}

Tensor make_mapping(int slots, int page_size, Rng& rng) {
  const std::vector<int> pages = shuffled(1, slots / page_size - 1, rng);
  std::vector<int64_t> mapping(slots + 1, 0);
  for (int slot = page_size; slot < slots; ++slot)
    mapping[slot] = pages[slot / page_size - 1] * page_size + slot % page_size;
  mapping.back() = -1;
  return index_tensor(mapping);
}

void add_speculation(Fields& batch, const Model& model, const BatchPlan& plan, const std::vector<int>& rows,
                     Rng& rng) {
  const Tensor& table = tensor_field(batch, "req_to_token");
  std::vector<uint8_t> mask;
  std::vector<int64_t> slots;
  for (size_t b = 0; b < plan.requests.size(); ++b) {
    const int end = plan.requests[b].encoder + plan.requests[b].length;
    const int32_t* row = table.as<int32_t>() + int64_t{rows[b]} * model.context + end;
    for (int64_t k = 0; k < model.topk && plan.mode.drafts; ++k) {
      std::copy_n(row + k * branch_stride(model, end), model.steps, std::back_inserter(slots));
    }
    if (!plan.mode.drafts)
      append_tree_mask(mask, plan.requests[b].length, random_tree(model.draft_tokens, false, rng));
  }
  if (plan.mode.drafts) {
    batch["out_cache_loc"] = index_tensor(slots);
  } else {
    batch["custom_mask"] = Tensor::of(DType::u8, mask);
  }
}

/// Often beside a multiple of `edge`.
int draw_length(Trial& trial, int low, int high, int edge) {
  const int length = trial.between("length", low, high);
  if (!trial.one_in("at edge", 3)) return length;
  return std::clamp(length / edge * edge + trial.between("past edge", -1, 1), low, high);
}

}  // namespace

int Model::draft_room() const {
  return std::max(draft_tokens, topk * (topk > 1 ? round_up(page_size - 1 + steps, page_size) : steps + 1));
}

Fields Model::config() const {
  Fields fields{{"page_size", page_size},
                {"context_len", context},
                {"speculative_eagle_topk", topk},
                {"speculative_num_steps", steps},
                {"speculative_num_draft_tokens", draft_tokens},
                {"sliding_window_size", window},
                {"is_encoder_decoder", int64_t{encodes}},
                {"num_head", 32},
                {"num_kv_head", 8},
                {"max_kv_splits", 16},
                {"device_core_count", 132}};
  if (chunk > 0) fields["attention_chunk_size"] = chunk;
  return fields;
}

int pool_slots(const Model& model, int capacity) {
  return (capacity * ceil_div(model.context, model.page_size) + 2) * model.page_size;
}

std::vector<int> random_tree(int nodes, bool chain, Rng& rng) {
  std::vector<int> parents{-1};
  for (int i = 1; i < nodes; ++i)
    parents.push_back(chain || rng.below(3) == 0 ? i - 1 : static_cast<int>(rng.below(i)));
  return parents;
}

void append_tree_mask(std::vector<uint8_t>& mask, int prefix, const std::vector<int>& parents) {
  for (int i = 0; i < std::ssize(parents); ++i) {
    mask.insert(mask.end(), prefix, 1);
    const size_t row = mask.size();
    mask.resize(row + parents.size());
    for (int node = i; node >= 0; node = parents[node]) mask[row + node] = 1;
  }
}

Fields make_batch(const Model& model, const BatchPlan& plan, int capacity, Rng& rng) {
  const int slots = pool_slots(model, capacity);
  const std::vector<int> rows = shuffled(0, capacity + 1, rng);
  Fields batch = model.config();
  batch.merge(plan.mode.fields());
  batch["req_to_token"] = make_table(model, plan, rows, slots, rng);
  if (model.mapped) batch["full_to_swa_index_mapping"] = make_mapping(slots, model.page_size, rng);
  if (model.topk > 1 && (plan.mode.drafts || plan.mode.is("TARGET_VERIFY")))
    add_speculation(batch, model, plan, rows, rng);

  std::vector<RequestPlan> padded = plan.requests;
  padded.insert(padded.end(), plan.padding, {1, model.steps + 1, 0});
  const bool wide = rng.below(2) == 0;
  const auto list = [&](const auto& value) {
    std::vector<int> values(padded.size());
    for (size_t b = 0; b < padded.size(); ++b) values[b] = value(b);
    return wide ? index_tensor({values.begin(), values.end()}) : Tensor::of(DType::i32, values);
  };
  batch["req_pool_indices"] =
      list([&](size_t b) { return b < plan.requests.size() ? rows[b] : rows[rng.below(capacity)]; });
  batch["seq_lens"] = list([&](size_t b) { return padded[b].length; });
  if (model.encodes) batch["encoder_lens"] = list([&](size_t b) { return padded[b].encoder; });
  if (plan.mode.extends()) {
    batch["extend_seq_lens"] = list([&](size_t b) { return padded[b].queries; });
    batch["extend_prefix_lens"] = list([&](size_t b) { return padded[b].length - padded[b].queries; });
  }
  batch["raw_bs"] = std::ssize(plan.requests);
  return batch;
}

Model draw_model(Trial& trial, int longest) {
  Model model;
  model.page_size = trial.pick("page size", {1, 1, 2, 3, 4, 16, 64});
  model.topk = trial.pick("topk", {1, 1, 2, 3, 4});
  model.steps = trial.between("steps", 2, 5);
  model.draft_tokens =
      model.topk == 1 ? model.steps + 1 : trial.pick("draft tokens", {1, 2, 4, 5, 8, 8, 13, 35});
  model.context = model.draft_room() + model.steps + trial.between("context", 2, longest);
  if (trial.one_in("windowed", 2)) model.window = trial.between("window", 0, longest);
  if (trial.one_in("local", 2))
    model.chunk = model.page_size * trial.between("chunk", 1, longest / 2 / model.page_size + 2);
  model.mapped = trial.one_in("mapped", 2);
  model.encodes = trial.one_in("encoder", 5);
  return model;
}

BatchMode draw_mode(Trial& trial, bool graph) {
  constexpr std::array<BatchMode, 10> kModes{{{"DECODE"},
                                              {"IDLE"},
                                              {"DECODE", true},
                                              {"DECODE", true},
                                              {"TARGET_VERIFY"},
                                              {"TARGET_VERIFY"},
                                              {"DRAFT_EXTEND"},
                                              {"DRAFT_EXTEND_V2"},
                                              {"EXTEND"},
                                              {"MIXED"}}};
  return kModes.at(trial.between("mode", 0, graph ? 7 : 9));
}

BatchPlan draw_plan(Trial& trial, const Model& model, BatchMode mode, int requests) {
  const bool speculates = mode.drafts || mode.is("TARGET_VERIFY");
  const int room = model.context - (speculates ? model.draft_room() : 0);
  const int least = mode.is("DRAFT_EXTEND_V2") ? model.steps + 1 : 1;
  BatchPlan plan{mode, std::vector<RequestPlan>(requests)};
  for (RequestPlan& request : plan.requests) {
    if (model.encodes) request.encoder = trial.between("encoder length", 0, (room - least) / 2);
    const int edge = model.chunk > 0 && trial.one_in("chunk edge", 2) ? model.chunk : model.page_size;
    request.length = draw_length(trial, least, room - request.encoder, edge);
    const int most =
        mode.is("EXTEND") || mode.is("MIXED") ? request.length : std::min(request.length, model.steps + 1);
    request.queries =
        mode.is("MIXED") && trial.one_in("decodes", 2) ? 1 : trial.between("queries", least, most);
  }
  return plan;
}

std::string to_string(const Fields& fields) {
  constexpr int kMostShown = 24;
  std::map<std::string, std::string> texts;
  for (const auto& [name, field] : fields) {
    if (const auto* number = std::get_if<int64_t>(&field)) texts[name] = std::to_string(*number);
    if (const auto* word = std::get_if<std::string>(&field)) texts[name] = *word;
    const auto* array = std::get_if<Tensor>(&field);
    if (array == nullptr || !*array) continue;
    texts[name] = is_index(array->dtype) && array->rank() == 1 && array->elements() <= kMostShown
                      ? fmt::format("[{}]", fmt::join(index_values(*array), ", "))
                      : "of shape " + to_string(array->shape);
  }
  std::string line;
  for (const auto& [name, text] : texts) line += fmt::format("{}{} {}", line.empty() ? "" : ", ", name, text);
  return line;
}

}  // namespace lockstep::props::serving
