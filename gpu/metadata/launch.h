// Runs a metadata rule on the GPU.
#pragma once

#include "gpu/runtime.h"
#include "metadata/rules/rule.h"

namespace lockstep::gpu {

/// Enqueues one kernel for all steps, and a second, small one if the rule has a `finish`. `fields` is what
/// the rule was bound with. The first violation goes to `flag`, in device memory.
void launch_rule(const rules::Rule& rule, const rules::Binder& fields, rules::ViolationRecord* flag,
                 Stream stream);

}  // namespace lockstep::gpu
