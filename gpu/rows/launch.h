// Runs a row operation on the GPU.
#pragma once

#include "gpu/runtime.h"
#include "reference/rows/operation.h"

namespace lockstep::gpu {

/// Enqueues one kernel. An invalid row is skipped, and reported to `flag` in device memory.
void launch_rows(const rows::Operation& operation, rules::ViolationRecord* flag, Stream stream);

}  // namespace lockstep::gpu
