// What the calls that run row operations share.
#pragma once

#include "backend/error_flag.h"
#include "reference/rows/operation.h"

namespace lockstep {

/// On the CPU it checks every row first. `flag` may be null if the operation reports nothing.
void run_rows(const rows::Operation& operation, Device device, const ErrorFlag* flag, gpu::Stream stream);

/// Checks that `tensor` is [outer, heads, width] on `device`, with a contiguous last axis.
Vectors head_vectors(const Tensor& tensor, const char* name, Device device);

/// Rows are numbered in 32 bits.
void require_rows(int64_t rows, const char* what);

}  // namespace lockstep
