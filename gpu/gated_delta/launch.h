// The gated delta rule's kernels. This header needs no CUDA toolkit.
//
// A call checks its lengths, state indices and gates on the device, and writes nothing if one is wrong.
#pragma once

#include "gpu/runtime.h"
#include "metadata/gated_delta/args.h"
#include "metadata/gated_delta/fault.h"

namespace lockstep::gated_delta {

/// When a GPU call reports a fault in its values.
enum class Reporting : uint8_t {
  at_once,  ///< The call waits for the check, but not for the result. In a graph capture it cannot, and
            ///< defers.
  deferred  ///< The call only enqueues kernels, and the device remembers the fault.
};

namespace kernels {

/// Where a call is enqueued.
struct Queue {
  gpu::Stream stream = nullptr;
  void* workspace = nullptr;  ///< Aligned to kHeaderBytes. Its contents do not matter.
  Reporting reporting = Reporting::at_once;
};

/// The workspace of every call but a chunked one.
inline constexpr int64_t kHeaderBytes = 256;
int64_t chunked_workspace_bytes(const Problem& p);

// These return the fault that they report at once, if any.
[[nodiscard]] Fault recurrent(const Problem& p, const Queue& queue);
[[nodiscard]] Fault chunked(const Problem& p, const Queue& queue);
[[nodiscard]] Fault recompute_w_u(const WuProblem& p, const Queue& queue);

/// Waits for the device, and returns and forgets its deferred fault.
[[nodiscard]] Fault take_deferred_fault();

}  // namespace kernels
}  // namespace lockstep::gated_delta
