// A block plans its first item while the previous kernel still runs, from lengths and pages that this kernel
// may yet change. It reads them again once they are final, and starts afresh if they differ. Any values are
// safe to act on: the rules of keys.h stay in bounds, and nothing is written before the verdict.
#pragma once

#include "gpu/attention/decode/warps.cuh"
#include "gpu/attention/item.cuh"

namespace lockstep::gpu::attention::decode {

/// The planner's copy of cache_seqlens and cu_seqlens_q. A large or unusual call has none, and makes no
/// guess.
class CopiedLengths {
 public:
  __device__ __forceinline__ static bool hold(const Params& params) {
    return params.ordinary && params.problem.batch <= kMaxBatch;
  }

  /// Run by the accumulators. Returns whether the thread's share changed.
  __device__ __forceinline__ bool refresh(const AttentionProblem& p) {
    const auto read = [](const IndexArray& array, int b) {
      return __ldcg(static_cast<const int*>(array.address(b, 0)));
    };
    const int thread = group_thread();
    bool changed = false;
#pragma unroll 1
    for (int first = 0; first <= p.batch; first += kGroupThreads) {
      const int2 now{read(p.cache_seqlens, lesser(first + thread, p.batch - 1)),
                     p.cu_seqlens_q ? read(p.cu_seqlens_q, lesser(first + thread, p.batch)) : 0};
      int2& copy = entries_[lesser(first + thread, p.batch)];
      if (first + thread <= p.batch) {
        changed |= copy.x != now.x || copy.y != now.y;
        copy = now;
      }
    }
    return changed;
  }

  __device__ __forceinline__ void stand_in(AttentionProblem& p) const {
    p.cache_seqlens.data = &entries_[0].x;
    p.cu_seqlens_q.data = &entries_[0].y;
    p.cache_seqlens.stride = p.cu_seqlens_q.stride = 2;
  }

 private:
  static constexpr int kMaxBatch = 256;

  int2 entries_[kMaxBatch + 1];
};

/// Each working thread has one. After the verdict its calls do nothing.
class Guess {
 public:
  /// The loaders check the pages and the accumulators the lengths. Nobody waits for the scorers' queries.
  enum class Role : uint8_t { planner_or_loader, accumulator, scorer };

  __device__ __forceinline__ Guess(const Params& params, CopiedLengths& lengths, Role role)
      : p_(params.problem), lengths_(lengths), role_(role), open_(CopiedLengths::hold(params)) {}

  [[nodiscard]] __device__ __forceinline__ bool is_open() const { return open_; }

  __device__ __forceinline__ void wait_for_inputs() const {
    if (open_) ptx::wait_for_previous_kernel();
  }

  /// Waits for the verdict. `changed` is the thread's own finding.
  __device__ __forceinline__ bool holds(bool changed = false) {
    if (!open_) return true;
    open_ = false;
    if (role_ == Role::accumulator) changed = lengths_.refresh(p_);
    if (role_ != Role::scorer)
      changed = ptx::named_any<32 * (1 + kLoaders) + kGroupThreads>(kVerdict, changed);
    if (role_ != Role::planner_or_loader)
      changed = ptx::named_any<2 * kGroupThreads>(kVerdictForScorers, changed);
    return !__any_sync(kAllLanes, changed);
  }

 private:
  const AttentionProblem& p_;
  CopiedLengths& lengths_;
  Role role_;
  bool open_;
};

}  // namespace lockstep::gpu::attention::decode
