// Random layers for the serving backend.
#pragma once

#include "backend/serving/backend.h"
#include "property_tests/metadata/batches.h"
#include "reference/audit/ground_truth.h"

namespace lockstep::props::serving {

struct LayerPlan {
  audit::LayerType type = audit::LayerType::full;
  int heads = 1, kv_heads = 1;
  int width = 8;   ///< Of q, k and, without MLA, v.
  int latent = 0;  ///< MLA: the first columns of `width`.
  DType dtype = DType::bf16, cache_dtype = DType::bf16;
  double cap = 0;
  int temperature_len = 0;
  bool has_sinks = false;
  bool encoder_only = false;  ///< A query also sees the tokens after it, as far as the window goes.

  [[nodiscard]] int value_width() const { return latent > 0 ? latent : width; }
  /// A token's q, k and v lie side by side along the head axis, as a fused projection leaves them.
  [[nodiscard]] Extents fused_shape(int64_t tokens) const { return {tokens, heads + 2 * kv_heads, width}; }
  [[nodiscard]] LayerCall call(const Tensor& fused, const AttentionResult& result) const;
  [[nodiscard]] AttentionResult blank_result(int64_t tokens, Device device) const;
};

/// Of a kind that the model has.
LayerPlan draw_layer(Trial& trial, const Model& model);

std::string to_string(const LayerPlan& plan);

/// In host memory, with NaN in every slot.
Layer make_layer(const LayerPlan& plan, const Model& model, int slots);

Layer to_device(Device device, Layer layer);
using lockstep::to_device;

/// The layer's caches, for the moves.
std::vector<PooledCache> caches_of(const Layer& layer);

/// Sets every element of a contiguous tensor to NaN.
void poison(const Tensor& tensor);

/// A workspace that is quick to allocate.
Tensor small_workspace(Device device);

}  // namespace lockstep::props::serving
