// Layers whose outputs can be worked out by hand: Q is zero and each slot's V is its number, so that an
// output is the mean of the slots that its query sees.
#pragma once

#include <cmath>

#include "backend/serving/backend.h"
#include "reference/formats.h"
#include "tests/metadata/support.h"

namespace lockstep::test {

/// Row i holds value(i) everywhere.
inline Tensor rows_of(DType dtype, const Extents& shape, const std::function<float(int64_t)>& value) {
  const Tensor tensor = Tensor::zeros(dtype, shape);
  const int64_t size = tensor.elements();
  for (int64_t i = 0; i < size; ++i) store_float(dtype, tensor.data, i, value(i / (size / shape[0])));
  return tensor;
}

inline Tensor constant(DType dtype, const Extents& shape, float value) {
  return rows_of(dtype, shape, [value](int64_t) { return value; });
}

inline Tensor numbered_cache(int64_t width, DType dtype = DType::f16) {
  return rows_of(dtype, {160, 1, width}, [](int64_t slot) { return static_cast<float>(slot); });
}

/// The first element of each row.
inline std::vector<float> firsts(const Tensor& tensor) {
  const Tensor host = to_device(Device::cpu, tensor).clone();
  std::vector<float> values(host.shape[0]);
  for (int64_t i = 0; i < host.shape[0]; ++i)
    values[i] = load_float(host.dtype, host.data, i * host.strides[0]);
  return values;
}

inline Layer placed(Device device, Layer layer) {
  if (!layer.k_cache) layer.k_cache = numbered_cache(8 + layer.latent_size);
  if (!layer.v_cache && layer.latent_size == 0) layer.v_cache = numbered_cache(8);
  for (Tensor* tensor : {&layer.k_cache, &layer.v_cache, &layer.sinks, &layer.k_scale, &layer.v_scale}) {
    *tensor = to_device(device, *tensor);
  }
  return layer;
}

inline LayerCall call_of(Device device, int64_t tokens, int64_t width, int64_t value_width, float query = 0) {
  return {.q = to_device(device, constant(DType::f16, {tokens, 1, width}, query)),
          .result = {zeros_on(device, DType::f16, {tokens, 1, value_width}),
                     zeros_on(device, DType::f32, {1, tokens})}};
}

struct Rows {
  std::vector<float> out, lse;

  explicit Rows(const AttentionResult& result)
      : out(firsts(result.out)), lse(firsts(result.lse.transpose(0, 1))) {}

  /// A sink of 0 counts as one more key, whose V is 0.
  void check_sees(int token, const Values& slots, int sinks = 0) const {
    const auto count = static_cast<double>(slots.size() + sinks);
    const auto mean = static_cast<double>(std::reduce(slots.begin(), slots.end())) / count;
    CAPTURE(token, out[token], mean, lse[token]);
    CHECK(std::abs(out[token] - mean) <= mean / 1000);
    CHECK(std::abs(lse[token] - std::log(count)) < 1e-5);
  }
};

/// One layer of one batch, whose K/V are in the cache already.
inline Rows attend_batch(Device device, const Fields& batch, const Layer& host_layer, int64_t tokens,
                         float query = 0) {
  const Fields fields = to_device(device, batch);
  Backend backend(fields);
  backend.prepare(fields);
  const Layer layer = placed(device, host_layer);
  const LayerCall call = call_of(device, tokens, layer.k_cache.shape[-1],
                                 layer.v_cache ? layer.v_cache.shape[-1] : layer.latent_size, query);
  backend.forward(layer, call);
  backend.check();
  return Rows(call.result);
}

inline Fields prefilling(int64_t length, int64_t added, Fields changes = {}) {
  return with(one_request("EXTEND", length,
                          {{"extend_seq_lens", index_tensor({added})},
                           {"extend_prefix_lens", index_tensor({length - added})}}),
              std::move(changes));
}

inline Tensor scalar(float value) { return Tensor::of<float>(DType::f32, {value}); }

}  // namespace lockstep::test
