// The decode kernel, as the host sees it.
#pragma once

#include "gpu/attention/params.h"

namespace lockstep::gpu::attention {

/// The rows of a tile. 0: the class has no decode kernel, because its keys and values differ in width.
constexpr int most_decode_rows(HeadClass head_class) {
  if (head_class == HeadClass::h192) return 0;
  return head_class == HeadClass::latent ? 16 : 32;
}

/// The commonest calls have a second kernel, for fewer rows.
constexpr int fewest_decode_rows(HeadClass head_class, DType cache_type) {
  return head_class == HeadClass::h128 && cache_type != DType::e4m3 ? 8 : most_decode_rows(head_class);
}

/// For a call with no tails, no custom mask and regular strides. Defined in kernel.cuh and instantiated in
/// instances/.
template <HeadClass kClass, DType kType>
void launch_decode(const Params& params, Stream stream);

}  // namespace lockstep::gpu::attention
