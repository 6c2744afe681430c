#include "gpu/attention/kernel.cuh"

namespace lockstep::gpu::attention {
template void launch_attend<HeadClass::h128, DType::bf16>(const Params&, Stream);
}  // namespace lockstep::gpu::attention
