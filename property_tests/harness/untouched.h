// Arrays of gigabytes, of which a case uses a few pages.
#pragma once

#include "metadata/tensor.h"

namespace lockstep::props {

/// Its contents are undefined, and on the host only the pages that are written take memory. Throws Discarded
/// if the device has no room.
Tensor untouched(Device device, DType dtype, const Extents& shape);

/// Copies a contiguous host tensor to a contiguous one of as many bytes, on either device.
void write_into(const Tensor& target, const Tensor& host);

}  // namespace lockstep::props
