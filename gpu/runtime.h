// The device, its memory, streams and graphs. This header needs no CUDA toolkit, and in a build without one
// every function but unusable_reason throws DeviceError.
#pragma once

#include <functional>
#include <memory>
#include <string>

#include "metadata/tensor.h"

struct CUstream_st;

namespace lockstep::gpu {

/// Code outside gpu/ calls a kernel's launcher only under `if constexpr (gpu::kBuilt)`.
inline constexpr bool kBuilt = LOCKSTEP_WITH_CUDA;

/// A cudaStream_t. Null is the default stream.
using Stream = CUstream_st*;

/// Why the current device cannot run the kernels. Empty if it can.
const std::string& unusable_reason();
inline bool available() { return unusable_reason().empty(); }

struct DeviceInfo {
  std::string name;
  int multiprocessors = 0;
};

/// Describes the current device. Throws DeviceError with unusable_reason if there is one.
const DeviceInfo& device_info();

/// Contiguous device memory, with whatever it held before.
Tensor allocate(DType dtype, const Extents& shape);

/// Contiguous zeros in device memory. This waits for the device.
Tensor zeros(DType dtype, const Extents& shape);

/// Enqueues a copy between contiguous tensors of one size, each in host or device memory.
void copy(const Tensor& from, const Tensor& to, Stream stream = nullptr);

/// Enqueues the setting of every byte of a contiguous device tensor.
void fill_bytes(const Tensor& tensor, int value, Stream stream = nullptr);

/// A contiguous device copy of a host tensor, and the reverse. They wait for the device. Absent stays absent.
Tensor upload(const Tensor& host);
Tensor download(const Tensor& device);

void synchronize(Stream stream = nullptr);

/// A new stream that does not wait for the default one.
std::shared_ptr<CUstream_st> make_stream();

/// A CUDA graph of what `record` enqueues on the stream that it is given.
class Graph {
 public:
  explicit Graph(const std::function<void(Stream)>& record);
  void replay(Stream stream = nullptr) const;

 private:
  std::shared_ptr<void> executable_;
};

/// The device time that the work enqueued by `work` takes on the default stream.
double elapsed_microseconds(const std::function<void()>& work);

}  // namespace lockstep::gpu
