#include "gpu/attention/kernel.cuh"

namespace lockstep::gpu::attention {
template void launch_attend<HeadClass::h256, DType::f16>(const Params&, Stream);
}  // namespace lockstep::gpu::attention
