// Describes the caches to the copy engine.
#pragma once

#include "gpu/attention/params.h"

namespace lockstep::gpu::attention {

/// Sets the maps and `box_rows`, if the caches hold long enough runs of keys in the tensor cores' type.
void add_tensor_maps(Params& params);

}  // namespace lockstep::gpu::attention
