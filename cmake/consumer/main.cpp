// Four equal keys share a query's attention, so its log-sum-exp is ln 4.
#include <cmath>
#include <cstdio>

#include "backend/attention.h"
#include "backend/device.h"

int main() {
  using lockstep::DType;
  using lockstep::Tensor;
  lockstep::AttentionArgs args;
  args.q = Tensor::zeros(DType::bf16, {1, 1, 1, 64});
  args.k_cache = args.v_cache = Tensor::zeros(DType::bf16, {1, 4, 1, 64});
  const float lse = *lockstep::attend_on(lockstep::default_device(), args).lse.as<float>();
  std::printf("lse = %f\n", lse);
  return std::abs(lse - std::log(4.0F)) < 1e-6F ? 0 : 1;
}
