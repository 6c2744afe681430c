#include "gpu/selftest/probe.h"

#include "gpu/cuda_check.h"
#include "gpu/ptx/barrier.cuh"
#include "gpu/ptx/wgmma.cuh"
#include "gpu/runtime.h"
#include "reference/functions.h"

namespace lockstep::gpu {
namespace {

constexpr int kThreads = 128;
constexpr int kChunks = kProbeTile * kProbeTile / 8;

template <DType kType>
__global__ void __launch_bounds__(kThreads) multiply(const uint4* a, const uint4* b, float* c, int steps) {
  __shared__ __align__(1024) uint4 panels[2][kChunks];
  for (int chunk = threadIdx.x; chunk < kChunks; chunk += kThreads) {
    const uint32_t to = ptx::swizzled(chunk / 8, chunk % 8) / sizeof(uint4);
    panels[0][to] = a[blockIdx.x * kChunks + chunk];
    panels[1][to] = b[blockIdx.x * kChunks + chunk];
  }
  ptx::fence_async_proxy();
  __syncthreads();

  float* own = c + (blockIdx.x * kProbeTile + threadIdx.x / 32 * 16 + threadIdx.x % 32 / 4) * kProbeTile +
               threadIdx.x % 4 * 2;
  const auto element = [own](int i) -> float& { return own[i / 2 % 2 * 8 * kProbeTile + i / 4 * 8 + i % 2]; };
  float d[kProbeTile / 2];
#pragma unroll
  for (int i = 0; i < kProbeTile / 2; ++i) d[i] = element(i);
  for (int step = 0; step < steps; ++step) {
    const auto operand = [&](int panel) {
      return ptx::Descriptor::of(ptx::shared_address(panels[panel])) + step * 32;
    };
    ptx::pin(d);
    ptx::wgmma_fence();
    ptx::wgmma<kType, kProbeTile>(d, operand(0), operand(1), true);
    ptx::wgmma_commit();
    ptx::wgmma_wait<0>();
    ptx::pin(d);
  }
#pragma unroll
  for (int i = 0; i < kProbeTile / 2; ++i) element(i) = d[i];
}

__global__ void apply(ProbedFunction function, float* values, int64_t count) {
  const int64_t i = int64_t{blockIdx.x} * kThreads + threadIdx.x;
  if (i >= count) return;
  if (function == ProbedFunction::ex2) values[i] = exact::ex2(values[i]);
  if (function == ProbedFunction::log) values[i] = exact::log(values[i]);
  if (function == ProbedFunction::tanh) values[i] = exact::tanh(values[i]);
}

}  // namespace

Tensor probe_products(const Tensor& a, const Tensor& b, const Tensor& c, int steps) {
  const Tensor left = upload(a);
  const Tensor right = upload(b);
  const Tensor sums = upload(c);
  const auto kernel = a.dtype == DType::bf16 ? multiply<DType::bf16> : multiply<DType::f16>;
  logged(kernel)<<<a.shape[0], kThreads>>>(left.as<uint4>(), right.as<uint4>(), sums.as<float>(), steps);
  check(cudaGetLastError(), "probing the matrix step");
  return download(sums);
}

Tensor probe_function(ProbedFunction function, const Tensor& inputs) {
  const Tensor values = upload(inputs);
  logged(apply)<<<ceil_div<int64_t>(values.elements(), kThreads), kThreads>>>(function, values.as<float>(),
                                                                              values.elements());
  check(cudaGetLastError(), "probing a function");
  return download(values);
}

}  // namespace lockstep::gpu
