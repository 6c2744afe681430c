// The persistent buffers of one forward mode under CUDA graphs.
#pragma once

#include <string>

#include "backend/transforms.h"

namespace lockstep {

/// The length that requests which pad a graph's batch have.
inline constexpr int kGraphFillLength = 1;

/// For fa_metadata, triton_metadata and serving_metadata. Records of all batch sizes share the buffers'
/// leading rows, and a replay leaves what it does not write.
class GraphState {
 public:
  /// Allocates. `config` has the op's fields that never change: forward_mode, max_bs, page_size, context_len,
  /// and what the model needs of the others. Without speculative_step_id a draft decode covers all its steps.
  GraphState(std::string_view op, const Fields& config, Device device);

  /// The views that a graph of `bs` requests reads.
  [[nodiscard]] Fields capture(int64_t bs) const;

  /// Refills the buffers as run_transform does, so that a graph can capture this too. `batch` has the arrays
  /// of a padded batch, and raw_bs: an integer, or an array of one entry if it changes within a graph.
  void replay(const Fields& batch, const ErrorFlag& flag = ErrorFlag(), gpu::Stream stream = nullptr);

  /// The whole of one buffer.
  [[nodiscard]] const Tensor& buffer(std::string_view name) const { return tensor_field(fields_, name); }

 private:
  [[nodiscard]] std::vector<OutputLayout> layout(int64_t bs) const;

  std::string op_;
  Fields config_;
  Fields fields_;  ///< The configuration, the buffers and, during a replay, the batch.
};

}  // namespace lockstep
