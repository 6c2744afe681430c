#include "gpu/gated_delta/verdict.cuh"

#include <algorithm>
#include <memory>

namespace lockstep::gated_delta::kernels {
namespace {

constexpr int kCheckThreads = 512;
constexpr int kMaxCheckBlocks = kWarp;
static_assert(kMaxCheckBlocks * sizeof(Fault) <= kHeaderBytes);

/// No fault has this value.
constexpr Fault kPending = 1;

__device__ unsigned long long deferred_fault;

__global__ void __launch_bounds__(kCheckThreads)
    check_kernel(const __grid_constant__ Problem p, Verdict verdict) {
  // In this order, the next kernel may read the call's inputs before its own wait.
  ptx::wait_for_previous_kernel();
  ptx::release_next_kernel();
  const int block = static_cast<int>(blockIdx.x);
  const Share share{block * kCheckThreads + static_cast<int>(threadIdx.x), verdict.blocks * kCheckThreads};
  const Fault fault = fault_of_block(find_fault(p, share));
  if (threadIdx.x == 0) {
    verdict.entries[block] = fault;
    verdict.report(block, fault);
  }
}

/// Pinned memory, which kernels can write. A thread has one check in flight at most.
Fault* host_entries() {
  thread_local const std::unique_ptr<void, cudaError_t (*)(void*)> memory = [] {
    void* pinned = nullptr;
    gpu::check(cudaHostAlloc(&pinned, kHeaderBytes, cudaHostAllocPortable | cudaHostAllocMapped),
               "allocating pinned memory");
    return std::unique_ptr<void, cudaError_t (*)(void*)>(pinned, cudaFreeHost);
  }();
  return static_cast<Fault*>(memory.get());
}

unsigned long long* deferred_address() {
  void* address = nullptr;
  gpu::check(cudaGetSymbolAddress(&address, deferred_fault), "finding the record of faults");
  return static_cast<unsigned long long*>(address);
}

bool is_capturing(gpu::Stream stream) {
  cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
  gpu::check(cudaStreamIsCapturing(stream, &status), "asking whether a graph is being captured");
  return status != cudaStreamCaptureStatusNone;
}

}  // namespace

Verdict open_verdict(const Queue& queue, int blocks) {
  Verdict verdict{blocks, static_cast<Fault*>(queue.workspace)};
  if (queue.reporting == Reporting::deferred || is_capturing(queue.stream)) {
    verdict.deferred = deferred_address();
  } else {
    verdict.host_entries = host_entries();
    std::fill_n(verdict.host_entries, blocks, kPending);
  }
  return verdict;
}

Verdict enqueue_check(const Problem& p, const Queue& queue) {
  const int64_t values = int64_t{p.batch.tokens()} * p.heads * (p.gk || p.gv ? kWarp : 1) + p.batch.sequences;
  const auto blocks = static_cast<int>(std::min<int64_t>(values / kCheckThreads + 1, kMaxCheckBlocks));
  const Verdict verdict = open_verdict(queue, blocks);
  gpu::launch_overlapped(check_kernel, {dim3(blocks), kCheckThreads}, queue.stream, p, verdict);
  return verdict;
}

Fault await(const Verdict& verdict, const Queue& queue) {
  constexpr int kLooksPerQuery = 1 << 14;
  Fault fault = kNoFault;
  for (int block = 0; verdict.host_entries != nullptr && block < verdict.blocks; ++block) {
    for (int64_t looks = 1; verdict.host_entries[block] == kPending; ++looks) {
      if (looks % kLooksPerQuery != 0) continue;
      // A device that has failed would never answer.
      const cudaError_t status = cudaStreamQuery(queue.stream);
      if (status != cudaErrorNotReady) gpu::check(status, "checking a gated delta call");
    }
    fault = std::max(fault, Fault{verdict.host_entries[block]});
  }
  return fault;
}

Fault take_deferred_fault() {
  gpu::device_info();
  gpu::check(cudaDeviceSynchronize(), "waiting for the device");
  Fault fault = kNoFault;
  gpu::check(cudaMemcpy(&fault, deferred_address(), sizeof fault, cudaMemcpyDeviceToHost), "reading a fault");
  if (fault != kNoFault) {
    gpu::check(cudaMemset(deferred_address(), 0, sizeof fault), "clearing a fault");
    gpu::synchronize();
  }
  return fault;
}

}  // namespace lockstep::gated_delta::kernels
