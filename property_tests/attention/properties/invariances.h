// The promise: a row's bits depend only on its query, its position, the keys it sees and the layer.
#pragma once

#include "metadata/attention/args.h"
#include "property_tests/attention/variants.h"
#include "property_tests/property.h"

namespace lockstep::props {

/// Someone else's attention function. It takes and returns host tensors, may leave out the LSE, and throws
/// Discarded for a call that it does not support.
using AttentionFunction = std::function<AttentionResult(const AttentionArgs&)>;

/// The invariances that cases with only the `allowed` variants can show, for `function`, or for Lockstep on
/// the trial's device if it is empty.
std::vector<Property> invariances(const AttentionFunction& function, const Variants& allowed);

}  // namespace lockstep::props
