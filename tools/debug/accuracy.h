// The property that someone else's function is attention at all.
#pragma once

#include "property_tests/attention/properties/invariances.h"

namespace lockstep::debug {

/// Each row must pass the usual tolerance. A failure names its cause, if that is a usual one.
props::Property accuracy_property(const props::AttentionFunction& function, const props::Variants& allowed);

}  // namespace lockstep::debug
