#include "backend/graph_state.h"

#include <array>

#include "metadata/error.h"

namespace lockstep {
namespace {

constexpr auto kBatchFields =
    std::to_array<std::string_view>({"req_pool_indices", "seq_lens", "extend_seq_lens", "extend_prefix_lens",
                                     "encoder_lens", "out_cache_loc", "custom_mask", "raw_bs"});
/// The configuration may give these once for all.
constexpr auto kPoolFields = std::to_array<std::string_view>({"req_to_token", "full_to_swa_index_mapping"});

/// Were the state to own a batch, the next replay could be the one to free it, which breaks a capture.
Field borrowed(Field field) {
  if (auto* tensor = std::get_if<Tensor>(&field)) tensor->owner.reset();
  return field;
}

/// A batch need not repeat its mode.
void require_same(const Fields& batch, const Fields& config, const char* name) {
  const auto text = [name](const Fields& fields) {
    const auto* mode = std::get_if<std::string>(find_field(fields, name));
    if (mode == nullptr) return std::to_string(integer_field(fields, name, 0));
    return *mode == "IDLE" ? "DECODE" : *mode;
  };
  if (find_field(batch, name) != nullptr && text(batch) != text(config)) {
    refuse("{} is {}, but the graph was captured with {}", name, text(batch), text(config));
  }
}

}  // namespace

GraphState::GraphState(std::string_view op, const Fields& config, Device device) : op_(op), config_(config) {
  require(op == "fa_metadata" || op == "triton_metadata" || op == "serving_metadata",
          "op is \"{}\"; only fa_metadata, triton_metadata and serving_metadata have graph state", op);
  for (const char* name : {"max_bs", "context_len"})
    require(find_field(config, name) != nullptr, "{} is missing", name);
  if (tensor_field(config, "encoder_lens")) config_["is_encoder_decoder"] = 1;
  if (!tensor_field(config, kPoolFields[1])) config_.erase(std::string(kPoolFields[1]));
  config_.try_emplace("req_to_token", Tensor());
  for (const std::string_view name : kBatchFields) config_[std::string(name)] = Tensor();
  fields_ = config_;
  for (const OutputLayout& output : layout(integer_field(config, "max_bs", 0))) {
    if (output.present) fields_[output.name] = allocate_output(output, device);
  }
}

std::vector<OutputLayout> GraphState::layout(int64_t bs) const {
  // Shapes under a graph do not depend on the batch, so one padding request stands for any.
  Fields dummy = config_;
  const int64_t context = integer_field(config_, "context_len", 0);
  require(context >= 1, "context_len is {}; it must be at least 1", context);
  dummy["max_bs"] = bs;
  dummy["raw_bs"] = 0;
  dummy["req_to_token"] = Tensor::view(nullptr, DType::i32, {1, context});
  dummy["req_pool_indices"] = index_tensor({0});
  dummy["seq_lens"] = dummy["extend_seq_lens"] = index_tensor({kGraphFillLength});
  if (integer_field(config_, "is_encoder_decoder", 0) != 0) dummy["encoder_lens"] = index_tensor({0});
  return transform_layout(op_, dummy).outputs;
}

Fields GraphState::capture(int64_t bs) const {
  const int64_t max_bs = integer_field(config_, "max_bs", 0);
  require(1 <= bs && bs <= max_bs, "bs is {}; it must be from 1 to max_bs, {}", bs, max_bs);
  Fields views;
  for (const OutputLayout& output : layout(bs)) {
    if (!output.present) continue;
    Tensor view = buffer(output.name);
    view.shape = output.shape;
    views[output.name] = view;
  }
  return views;
}

void GraphState::replay(const Fields& batch, const ErrorFlag& flag, gpu::Stream stream) {
  for (const char* name : {"forward_mode", "is_draft_decode"}) require_same(batch, config_, name);
  const Field* mode = find_field(batch, "forward_mode");  // DECODE and IDLE share their graphs.
  fields_.at("forward_mode") = mode != nullptr ? *mode : config_.at("forward_mode");
  for (const std::string_view name : kPoolFields) {
    const Tensor& given = tensor_field(batch, name);
    const auto known = fields_.find(name);
    require(!given || known != fields_.end(), "{} is given, but the graph state was made without one", name);
    if (known != fields_.end()) known->second = borrowed(given ? given : tensor_field(config_, name));
  }
  for (const std::string_view name : kBatchFields) {
    const Field* given = find_field(batch, name);
    fields_.find(name)->second = borrowed(given != nullptr ? *given : Tensor());
  }
  run_transform(op_, fields_, flag, stream);
}

}  // namespace lockstep
