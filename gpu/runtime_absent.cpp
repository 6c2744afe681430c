// gpu/runtime.h in a build without the CUDA toolkit.
#include "gpu/requirements.h"
#include "gpu/runtime.h"
#include "metadata/error.h"

namespace lockstep::gpu {
namespace {

[[noreturn]] void absent() { throw DeviceError(unusable_reason()); }

}  // namespace

const std::string& unusable_reason() {
  static const std::string reason =
      fmt::format("{}: this build has no kernels; build with nvcc on PATH", kNoDevice);
  return reason;
}

const DeviceInfo& device_info() { absent(); }
Tensor allocate(DType /*dtype*/, const Extents& /*shape*/) { absent(); }
Tensor zeros(DType /*dtype*/, const Extents& /*shape*/) { absent(); }
void copy(const Tensor& /*from*/, const Tensor& /*to*/, Stream /*stream*/) { absent(); }
void fill_bytes(const Tensor& /*tensor*/, int /*value*/, Stream /*stream*/) { absent(); }
Tensor upload(const Tensor& /*host*/) { absent(); }
Tensor download(const Tensor& /*device*/) { absent(); }
void synchronize(Stream /*stream*/) { absent(); }
std::shared_ptr<CUstream_st> make_stream() { absent(); }
Graph::Graph(const std::function<void(Stream)>& /*record*/) { absent(); }
void Graph::replay(Stream /*stream*/) const { absent(); }
double elapsed_microseconds(const std::function<void()>& /*work*/) { absent(); }

}  // namespace lockstep::gpu
