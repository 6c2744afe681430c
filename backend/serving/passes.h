// Attention in several passes over parts of the keys, whose results are rounded and merged.
#pragma once

#include <functional>

#include "backend/attention.h"
#include "backend/serving/scratch.h"

namespace lockstep {

/// It keeps the partial results. On the GPU it allocates when a call is larger than any before, so run a call
/// once before a graph captures it.
class Passes {
 public:
  /// `workspace` is as for attend.
  explicit Passes(Tensor workspace = {}) : workspace_(std::move(workspace)) {}

  /// A tree's prefix, then its tails. The tails are never empty, so they take the sinks.
  void cascade(const AttentionArgs& args, const AttentionResult& result, gpu::Stream stream = nullptr);

  /// `first`, which alone takes the sinks, then each of `count` more passes, merged into it in order.
  void accumulate(const AttentionArgs& first, int64_t count,
                  const std::function<AttentionArgs(int64_t)>& next, const AttentionResult& result,
                  gpu::Stream stream = nullptr);

  [[nodiscard]] const Tensor& workspace() const { return workspace_; }

 private:
  Tensor workspace_;
  Scratch part_, part_lse_, total_lse_;
};

}  // namespace lockstep
