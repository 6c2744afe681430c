// The serving backend: prepare a batch once, then run each layer. It is the same on the CPU and the GPU.
//
//   Backend backend({{"req_to_token", table}, {"page_size", 64}});
//   backend.prepare({{"forward_mode", "DECODE"}, {"req_pool_indices", rows}, {"seq_lens", lengths}}, stream);
//   for (...) backend.forward(layer, {.q = q, .k = k, .v = v, .result = {out}}, stream);
//   backend.check();
#pragma once

#include <map>

#include "backend/graph_state.h"
#include "backend/serving/prefix_chunks.h"
#include "backend/serving/routes.h"

namespace lockstep {

/// It holds one prepared batch at a time, and its calls belong on one stream at a time. On the CPU bad values
/// throw InputError. On the GPU calls only enqueue work, and `check` reports bad values.
class Backend {
 public:
  /// `config` has req_to_token, whose device is the backend's, and page_size. As the model needs, it also has
  /// full_to_swa_index_mapping, num_slots, is_encoder_decoder, speculative_eagle_topk, speculative_num_steps
  /// and speculative_num_draft_tokens. With cascade = 1, trees take two passes and a merge instead of one
  /// pass. `workspace` is as for attend; by default the backend allocates one that suits every call.
  explicit Backend(Fields config, Tensor workspace = {});

  /// An eager batch: forward_mode, is_draft_decode, req_pool_indices, seq_lens and, as the mode needs,
  /// extend_seq_lens, encoder_lens and custom_mask. A draft decode covers all its steps unless it has
  /// speculative_step_id. With seq_lens_cpu and the like, nothing is copied to the host.
  void prepare(const Fields& batch, gpu::Stream stream = nullptr);

  /// Allocates the graph buffers of the mode that `mode` names by forward_mode and is_draft_decode.
  void init_graph_state(const Fields& mode, int64_t max_bs);
  /// Makes the prepared batch `bs` rows of those buffers, so that `forward` can be captured.
  void capture(const Fields& mode, int64_t bs);
  /// Refills the buffers for a padded batch with raw_bs real requests. It neither copies to the host nor
  /// allocates, so it can be captured too.
  void replay(const Fields& batch, gpu::Stream stream = nullptr);

  /// Stores the new K/V, then attends to the cache.
  void forward(const Layer& layer, const LayerCall& padded, gpu::Stream stream = nullptr);
  /// The store alone.
  void store(const Layer& layer, const LayerCall& call, gpu::Stream stream = nullptr);

  /// An MLA layer's MHA form, for a prepared extend batch that has extend_prefix_lens and, optionally,
  /// max_chunk_capacity. `call` has the query as each head sees it and the latents to store, `fresh` the new
  /// tokens' expanded K and V.
  void forward_mha(const Layer& layer, const LayerCall& call, const KeysAndValues& fresh,
                   const PrefixChunks::Expand& expand, gpu::Stream stream = nullptr);

  /// Waits for the device. Throws InputError if a kernel met a bad value since the last check.
  void check() const;

  [[nodiscard]] Device device() const { return device_; }
  /// For copy_partial_pages and move_accepted_paths.
  [[nodiscard]] const ErrorFlag& flag() const { return flag_; }

 private:
  GraphState& graph_state(const Fields& mode);

  Fields config_;
  Device device_;
  bool cascade_;
  ErrorFlag flag_;
  Passes passes_;
  std::map<std::string, Scratch, std::less<>> eager_buffers_;
  std::map<std::string, GraphState, std::less<>> graph_states_;

  Fields eager_batch_;
  bool eager_ = false;  ///< Whether that is the prepared batch.
  std::optional<PreparedBatch> prepared_;
  std::optional<PrefixChunks> prefix_chunks_;
};

}  // namespace lockstep
