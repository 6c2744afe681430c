// The gated delta rule on either device. Host tensors run the reference and device tensors the kernels: same
// bits.
#pragma once

#include "gpu/gated_delta/launch.h"

namespace lockstep::gated_delta {

/// How a call on device tensors is enqueued. The CPU ignores it.
struct Launch {
  /// uint8 device memory of workspace_bytes(), with any contents. Two streams must not use it at once.
  Tensor workspace;
  gpu::Stream stream = nullptr;
  Reporting reporting = Reporting::at_once;
};

/// It reads shapes only.
int64_t workspace_bytes(const Args& args);
inline constexpr int64_t kWuWorkspaceBytes = kernels::kHeaderBytes;

/// Computes into `result`. A bad shape, length, state index or gate throws InputError, and nothing is
/// written. A graph can capture the call.
void run(const Args& args, const Result& result, const Launch& launch = {});
void recompute_w_u_fwd(const WuArgs& args, const WuResult& result, const Launch& launch = {});

/// Waits for the GPU. Throws InputError if a captured or deferred call met a bad value, and forgets it.
void check_deferred();

/// A copy of host arguments on `device`. It shares no state with them.
Args copy_to(Device device, const Args& host);

/// Zeros on v's device, except that the final state of a pool is the pool itself.
Result allocate_result(const Args& args, bool with_h = false);

/// Computes on `device` from host arguments, which stay as they are, and returns host results.
/// `h` has one row for each chunk.
Result run_on(Device device, const Args& host, bool with_h = false);
WuResult recompute_w_u_on(Device device, const WuArgs& host);

}  // namespace lockstep::gated_delta
