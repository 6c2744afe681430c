#include "property_tests/serving/layers.h"

#include <cstring>

#include "property_tests/property.h"

namespace lockstep::props::serving {

LayerCall LayerPlan::call(const Tensor& fused, const AttentionResult& result) const {
  return {.q = fused.slice(1, 0, heads),
          .k = fused.slice(1, heads, heads + kv_heads),
          .v = fused.slice(1, heads + kv_heads, heads + 2 * kv_heads),
          .result = result};
}

AttentionResult LayerPlan::blank_result(int64_t tokens, Device device) const {
  return {zeros_on(device, dtype, {tokens, heads, value_width()}),
          zeros_on(device, DType::f32, {heads, tokens})};
}

LayerPlan draw_layer(Trial& trial, const Model& model) {
  std::vector types{audit::LayerType::full};
  if (model.window >= 0) types.push_back(audit::LayerType::window);
  if (model.chunk > 0) types.push_back(audit::LayerType::local);
  if (model.encodes) types.push_back(audit::LayerType::cross);
  LayerPlan plan{types[trial.between("layer", 0, static_cast<int>(types.size()) - 1)]};
  trial.tag(fmt::format("{} layer", name_of(plan.type)));
  plan.width = trial.pick("head size", {8, 16, 16, 64, 72});
  plan.kv_heads = trial.between("kv heads", 1, 2);
  if (trial.one_in("mla", 4)) {
    trial.tag("MLA");
    plan = {plan.type, 1, 1, plan.width + 8, plan.width};
  }
  plan.heads = plan.kv_heads * trial.between("group", 1, 3);
  plan.dtype = plan.cache_dtype = trial.pick("type", {DType::bf16, DType::bf16, DType::f16});
  if (trial.one_in("fp8", 4)) {
    trial.tag("fp8");
    plan.cache_dtype = DType::e4m3;
    // The GPU needs rows that start at multiples of 16 bytes.
    plan.latent = round_up(plan.latent, 16);
    plan.width = plan.latent > 0 ? plan.latent + 16 : round_up(plan.width, 16);
  }
  plan.cap = trial.pick("cap", {0.0, 0.0, 2.0});
  if (plan.type != audit::LayerType::cross) plan.temperature_len = trial.pick("temperature", {0, 0, 4});
  plan.has_sinks = trial.one_in("sinks", 3);
  return plan;
}

std::string to_string(const LayerPlan& p) {
  return fmt::format(
      "{}{} layer, q {}, cache {}, {} heads on {}, size {}, latent {}, softcap {}, temperature {}, {}",
      p.encoder_only ? "encoder-only " : "", name_of(p.type), name_of(p.dtype), name_of(p.cache_dtype),
      p.heads, p.kv_heads, p.width, p.latent, p.cap, p.temperature_len, p.has_sinks ? "sinks" : "no sinks");
}

Layer make_layer(const LayerPlan& plan, const Model& model, int slots) {
  using audit::LayerType;
  const LayerKind self = plan.encoder_only ? LayerKind::encoder_only : LayerKind::causal;
  Layer layer{.kind = plan.type == LayerType::cross ? LayerKind::cross : self,
              .sliding_window_size = plan.type == LayerType::window ? model.window : -1,
              .attention_chunk_size = plan.type == LayerType::local ? model.chunk : 0,
              .logit_cap = plan.cap,
              .xai_temperature_len = plan.temperature_len,
              .latent_size = plan.latent,
              .in_window_pool = plan.type == LayerType::window || plan.type == LayerType::local,
              .k_scale = Tensor::of<float>(DType::f32, {0.3F}),
              .v_scale = Tensor::of<float>(DType::f32, {0.7F})};
  Rng rng(plan.heads);
  if (plan.has_sinks) layer.sinks = normal_tensor(rng, DType::f32, {plan.heads});
  layer.k_cache = Tensor::zeros(plan.cache_dtype, {slots, plan.kv_heads, plan.width});
  poison(layer.k_cache);
  if (plan.latent == 0) layer.v_cache = layer.k_cache.clone();
  return layer;
}

Layer to_device(Device device, Layer layer) {
  for (Tensor* tensor : {&layer.sinks, &layer.k_cache, &layer.v_cache, &layer.k_scale, &layer.v_scale}) {
    if (*tensor) *tensor = tensor->device == device ? tensor->clone() : to_device(device, *tensor);
  }
  return layer;
}

std::vector<PooledCache> caches_of(const Layer& layer) {
  std::vector<PooledCache> caches{{layer.k_cache, layer.in_window_pool}};
  if (layer.v_cache) caches.push_back({layer.v_cache, layer.in_window_pool});
  return caches;
}

void poison(const Tensor& tensor) {
  constexpr int kNanByte = 0xff;
  if (tensor.device == Device::cuda) return gpu::fill_bytes(tensor, kNanByte);
  std::memset(tensor.data, kNanByte, tensor.bytes());
}

Tensor small_workspace(Device device) {
  return allocate_workspace(device, min_workspace_bytes() + (1 << 19));
}

}  // namespace lockstep::props::serving
