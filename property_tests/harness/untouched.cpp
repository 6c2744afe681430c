#include "property_tests/harness/untouched.h"

#include <sys/mman.h>

#include <cstring>

#include "gpu/runtime.h"
#include "property_tests/property.h"

namespace lockstep::props {

Tensor untouched(Device device, DType dtype, const Extents& shape) {
  if (device == Device::cuda) {
    try {
      return gpu::allocate(dtype, shape);
    } catch (const DeviceError& error) {
      throw Discarded(error.what());
    }
  }
  const size_t bytes = byte_size(dtype, shape);
  void* memory =
      mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (memory == MAP_FAILED)
    throw Discarded(fmt::format("{} MiB of addresses cannot be reserved", bytes >> 20));
  Tensor tensor = Tensor::view(memory, dtype, shape);
  tensor.owner = {memory, [bytes](void* start) { munmap(start, bytes); }};
  return tensor;
}

void write_into(const Tensor& target, const Tensor& host) {
  if (target.device == Device::cpu) {
    std::memcpy(target.data, host.data, host.bytes());
    return;
  }
  gpu::copy(host, target);
  gpu::synchronize();
}

}  // namespace lockstep::props
