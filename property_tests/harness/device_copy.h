// Host tensors on the GPU, cheaply enough for thousands of small cases on many threads.
#pragma once

#include <vector>

#include "gpu/runtime.h"

namespace lockstep::props {

/// The calling thread's own stream.
gpu::Stream thread_stream();

/// Whether LOCKSTEP_EXACT_ALLOCATIONS is set in the environment. Each tensor and workspace then has a new
/// allocation of its own. That is slower, and lets compute-sanitizer see a stray or early access.
bool exact_allocations();

/// Copies that keep their strides and their overlaps, in device memory that the thread reuses. So a thread
/// may have only one at a time.
class DeviceCopy {
 public:
  /// Points each tensor at its copy, which is enqueued on the thread's stream.
  explicit DeviceCopy(const std::vector<Tensor*>& tensors);

  /// Overwrites the copies with host tensors of the same shapes and strides.
  void reload(const std::vector<Tensor*>& tensors) const;

 private:
  std::vector<Tensor> regions_;
};

}  // namespace lockstep::props
