// Attention on either device. Host tensors run the reference and device tensors the kernels: same bits.
#pragma once

#include "gpu/runtime.h"
#include "metadata/attention/args.h"
#include "metadata/attention/workspace.h"

namespace lockstep {

/// The GPU scratch memory that gives this call its full speed. It reads shapes only. Any workspace of at
/// least min_workspace_bytes() gives the same bits, and max_workspace_bytes() suits every call.
int64_t workspace_bytes(const AttentionArgs& args);
int64_t min_workspace_bytes();
int64_t max_workspace_bytes();

/// A workspace for `attend`, with only its header written. The CPU needs none, and gets an absent tensor.
Tensor allocate_workspace(Device device, int64_t bytes);

/// Computes into `result`.
///
/// On the CPU a bad length or page throws InputError before anything is written, and `workspace` is unused.
///
/// On the GPU the call only enqueues kernels, so a graph can capture it. `workspace` is uint8 device memory
/// whose first kWorkspaceHeaderBytes start as zeros. Calls may reuse it, but not from two streams at once.
/// The kernels treat a bad length or page as absent keys, and record it for check_workspace.
void attend(const AttentionArgs& args, const AttentionResult& result, const Tensor& workspace = {},
            gpu::Stream stream = nullptr);

/// Waits for the device. Throws InputError if a call on this workspace met bad indices, and forgets them.
void check_workspace(const Tensor& workspace);

/// Zeros of the right types and shapes, on q's device.
AttentionResult allocate_result(const AttentionArgs& args);

/// A device copy of host arguments. An MLA v_cache that is a view of k_cache stays one.
AttentionArgs upload(const AttentionArgs& host);

/// Checks host arguments, computes on `device`, and returns host results.
AttentionResult attend_on(Device device, const AttentionArgs& host);

}  // namespace lockstep
