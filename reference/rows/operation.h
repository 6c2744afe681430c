// Every row operation, and their run on the CPU.
#pragma once

#include <variant>

#include "reference/rows/merge.h"
#include "reference/rows/move.h"
#include "reference/rows/store.h"

namespace lockstep::rows {

/// A store between equal types copies bits, so one 16-bit type serves both.
using Operation = std::variant<Store<DType::bf16, DType::bf16>, Store<DType::e4m3, DType::e4m3>,
                               Store<DType::bf16, DType::e4m3>, Store<DType::f16, DType::e4m3>,
                               Store<DType::bf16, DType::f16>, Store<DType::f16, DType::bf16>,
                               Merge<DType::f32>, Merge<DType::bf16>, Merge<DType::f16>, Move>;

/// Throws the first violation that the operation would meet.
void check_on_host(const Operation& operation);

/// For an operation that passed check_on_host.
void run_on_host(const Operation& operation);

}  // namespace lockstep::rows
