#include "gpu/attention/decode/kernel.cuh"

namespace lockstep::gpu::attention {
template void launch_decode<HeadClass::h128, DType::f16>(const Params&, Stream);
}  // namespace lockstep::gpu::attention
