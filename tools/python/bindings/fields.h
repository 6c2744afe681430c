// The named fields of the metadata transforms, from keywords.
#pragma once

#include "metadata/transform/fields.h"
#include "tools/python/bindings/call.h"

namespace lockstep::python {

/// None is left out, and an enumeration stands for its name. A tensor must be on the call's device, unless
/// its name ends in "_cpu".
Fields fields_from(const Call& call, const nb::dict& keywords);

/// A call on the device of the first tensor whose name does not end in "_cpu".
Call call_for(const nb::dict& keywords);

}  // namespace lockstep::python
