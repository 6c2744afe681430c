#include "backend/serving/backend.h"

#include "metadata/error.h"

namespace lockstep {
namespace {

constexpr std::string_view kOp = "serving_metadata";

Device device_of(const Fields& config) {
  const Tensor& table = tensor_field(config, "req_to_token");
  require(table.present, "req_to_token is missing");
  require(table.rank() == 2, "req_to_token has shape {}; it must be a matrix", to_string(table.shape));
  return table.device;
}

/// Modes with one name share a graph state.
std::string_view graph_name(const Fields& mode) {
  const auto* name = std::get_if<std::string>(find_field(mode, "forward_mode"));
  require(name != nullptr, "forward_mode is missing");
  if (integer_field(mode, "is_draft_decode", 0) != 0) return "draft decode";
  return *name == "IDLE" ? std::string_view("DECODE") : *name;
}

Fields joined(Fields first, const Fields& second) {
  first.insert(second.begin(), second.end());
  return first;
}

}  // namespace

Backend::Backend(Fields config, Tensor workspace)
    : config_(std::move(config)),
      device_(device_of(config_)),
      cascade_(integer_field(config_, "cascade", 0) != 0),
      flag_(device_),
      passes_(workspace ? std::move(workspace) : allocate_workspace(device_, max_workspace_bytes())) {
  config_.try_emplace("context_len", tensor_field(config_, "req_to_token").shape[1]);
}

void Backend::prepare(const Fields& batch, gpu::Stream stream) {
  prepared_.reset();
  eager_ = true;
  prefix_chunks_.reset();
  eager_batch_ = joined(batch, config_);
  if (const Tensor& counts = tensor_field(batch, "extend_seq_lens");
      counts && !tensor_field(batch, "extend_seq_lens_cpu")) {
    eager_batch_["extend_seq_lens_cpu"] = to_device(Device::cpu, counts);
  }
  for (const OutputLayout& output : transform_layout(kOp, eager_batch_).outputs) {
    if (output.present)
      eager_batch_[output.name] = eager_buffers_[output.name].get(device_, output.dtype, output.shape);
  }
  run_transform(kOp, eager_batch_, flag_, stream);
  prepared_.emplace(eager_batch_, eager_batch_, config_);
  const std::vector<int64_t> counts = index_values(tensor_field(eager_batch_, "extend_seq_lens_cpu"));
  if (!counts.empty()) prepared_->max_queries = std::ranges::max(counts);
}

void Backend::init_graph_state(const Fields& mode, int64_t max_bs) {
  const std::string_view name = graph_name(mode);
  require(!graph_states_.contains(name), "the graph state for {} exists already, and graphs may be using it",
          name);
  graph_states_.emplace(name, GraphState(kOp, joined({{"max_bs", max_bs}}, joined(mode, config_)), device_));
}

GraphState& Backend::graph_state(const Fields& mode) {
  const auto found = graph_states_.find(graph_name(mode));
  require(found != graph_states_.end(), "there is no graph state for {}; call init_graph_state first",
          graph_name(mode));
  return found->second;
}

void Backend::capture(const Fields& mode, int64_t bs) {
  prepared_.emplace(mode, graph_state(mode).capture(bs), config_);
  eager_ = false;  // Its tensors stay, since freeing one would break a capture.
}

void Backend::replay(const Fields& batch, gpu::Stream stream) {
  graph_state(batch).replay(batch, flag_, stream);
}

void Backend::store(const Layer& layer, const LayerCall& call, gpu::Stream stream) {
  require(prepared_.has_value(), "no batch is prepared; call prepare or capture first");
  if (call.k && prepared_->cu_seqlens_q)
    store_kv(store_args(*prepared_, layer, trimmed(*prepared_, call)), flag_, stream);
}

void Backend::forward(const Layer& layer, const LayerCall& padded, gpu::Stream stream) {
  require(prepared_.has_value(), "no batch is prepared; call prepare or capture first");
  if (!prepared_->cu_seqlens_q) return;  // An idle batch with no request.
  const LayerCall call = trimmed(*prepared_, padded);
  const AttentionArgs args = attention_args(*prepared_, layer, call);
  describe(args, call.result);  // A bad call must not change the cache.
  store(layer, call, stream);
  if (cascade_ && args.tail_slots) return passes_.cascade(args, call.result, stream);
  attend(args, call.result, passes_.workspace(), stream);
}

void Backend::forward_mha(const Layer& layer, const LayerCall& call, const KeysAndValues& fresh,
                          const PrefixChunks::Expand& expand, gpu::Stream stream) {
  require(prepared_ && eager_ && !prepared_->speculative && tensor_field(eager_batch_, "extend_seq_lens"),
          "the MHA form needs an extend batch from prepare");
  require(layer.kind != LayerKind::cross && !prepared_->encoder_seqlens && !layer.in_window_pool,
          "the MHA form lists the full pool's slots from column 0; with an encoder or the window pool, use "
          "forward");
  if (!prefix_chunks_) prefix_chunks_.emplace(eager_batch_);
  AttentionArgs args = layer_args(layer);
  args.q = call.q;
  args.cu_seqlens_q = prepared_->cu_seqlens_q;
  args.max_seqlen_q = prepared_->max_queries;
  describe(prefix_chunks_->new_token_pass(args, fresh), call.result);
  store(layer, call, stream);
  prefix_chunks_->attend(passes_, args, fresh, expand, call.result, stream);
}

void Backend::check() const {
  if (device_ == Device::cpu) return;
  // Bad metadata may upset attention as well. Both are cleared, and the cause is reported.
  std::exception_ptr attention;
  try {
    check_workspace(passes_.workspace());
  } catch (const InputError&) {
    attention = std::current_exception();
  }
  flag_.check();
  if (attention) std::rethrow_exception(attention);
}

}  // namespace lockstep
