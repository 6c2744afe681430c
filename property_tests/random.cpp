#include "property_tests/random.h"

#include "reference/formats.h"

namespace lockstep::props {

Tensor normal_tensor(Rng& rng, DType dtype, const Extents& shape, float deviation) {
  Tensor tensor = Tensor::zeros(dtype, shape);
  const int64_t count = tensor.elements();
  for (int64_t i = 0; i < count; ++i) store_float(dtype, tensor.data, i, deviation * rng.normal());
  return tensor;
}

}  // namespace lockstep::props
