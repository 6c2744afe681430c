#include "gpu/runtime.h"

#include <cstdlib>
#include <map>
#include <mutex>
#include <set>

#include "gpu/cuda_check.h"
#include "gpu/requirements.h"
#include "metadata/error.h"

namespace lockstep::gpu {
namespace {

struct Probe {
  DeviceInfo info;
  std::string unusable;
};

Probe probe(cudaError_t status, int device) {
  cudaDeviceProp properties{};
  if (status == cudaSuccess) status = cudaGetDeviceProperties(&properties, device);
  Findings found{.runtime = CUDART_VERSION,
                 .error = status == cudaSuccess ? "" : cudaGetErrorString(status),
                 .name = properties.name,
                 .major = properties.major,
                 .minor = properties.minor};
  cudaDriverGetVersion(&found.driver);
  return {{properties.name, properties.multiProcessorCount}, why_unusable(found)};
}

const Probe& current_device() {
  static std::mutex mutex;
  static std::map<int, Probe> probes;
  int device = -1;
  const cudaError_t status = cudaGetDevice(&device);
  const std::lock_guard lock(mutex);
  const auto found = probes.find(device);
  return found != probes.end() ? found->second : probes[device] = probe(status, device);
}

void wait_for_device() { check(cudaDeviceSynchronize(), "waiting for the device"); }

std::shared_ptr<CUevent_st> record_event() {
  cudaEvent_t event = nullptr;
  check(cudaEventCreate(&event), "creating an event");
  check(cudaEventRecord(event), "recording an event");
  return {event, cudaEventDestroy};
}

}  // namespace

void check(cudaError_t status, const char* doing) {
  if (status == cudaSuccess) return;
  cudaGetLastError();
  throw DeviceError(fmt::format("CUDA failed while {}: {}", doing, cudaGetErrorString(status)));
}

void log_launch(const void* kernel) {
  static const bool wanted = std::getenv("LOCKSTEP_LOG_KERNELS") != nullptr;
  if (!wanted) return;
  static std::mutex mutex;
  static std::set<const void*> seen;
  const std::lock_guard lock(mutex);
  if (!seen.insert(kernel).second) return;
  const char* name = nullptr;
  check(cudaFuncGetName(&name, kernel), "naming a kernel");
  fmt::print(stderr, "launching {}\n", name);
}

const std::string& unusable_reason() { return current_device().unusable; }

const DeviceInfo& device_info() {
  const Probe& device = current_device();
  if (!device.unusable.empty()) throw DeviceError(device.unusable);
  return device.info;
}

Tensor allocate(DType dtype, const Extents& shape) {
  device_info();
  const int64_t bytes = byte_size(dtype, shape);
  void* memory = nullptr;
  const cudaError_t status = cudaMalloc(&memory, std::max<int64_t>(bytes, 1));
  if (status == cudaErrorMemoryAllocation) {
    cudaGetLastError();
    size_t free = 0;
    size_t total = 0;
    cudaMemGetInfo(&free, &total);
    throw DeviceError(fmt::format("the GPU is out of memory: {} MiB are needed, and {} of {} MiB are free",
                                  ceil_div<int64_t>(bytes, 1 << 20), free >> 20, total >> 20));
  }
  check(status, "allocating device memory");
  Tensor tensor = Tensor::view(memory, dtype, shape, Device::cuda);
  tensor.owner = std::shared_ptr<void>(memory, cudaFree);
  return tensor;
}

Tensor zeros(DType dtype, const Extents& shape) {
  Tensor tensor = allocate(dtype, shape);
  fill_bytes(tensor, 0);
  wait_for_device();
  return tensor;
}

void copy(const Tensor& from, const Tensor& to, Stream stream) {
  require(from.is_contiguous() && to.is_contiguous() && from.bytes() == to.bytes(),
          "a copy needs contiguous tensors of one size; these have {} and {} bytes", from.bytes(),
          to.bytes());
  check(cudaMemcpyAsync(to.data, from.data, from.bytes(), cudaMemcpyDefault, stream), "copying a tensor");
}

void fill_bytes(const Tensor& tensor, int value, Stream stream) {
  require(tensor.is_contiguous(), "only a contiguous tensor can be filled");
  check(cudaMemsetAsync(tensor.data, value, tensor.bytes(), stream), "filling a tensor");
}

Tensor upload(const Tensor& host) {
  if (!host) return {};
  Tensor device = allocate(host.dtype, host.shape);
  const Tensor packed = host.is_contiguous() ? host : host.clone();
  copy(packed, device);
  wait_for_device();
  return device;
}

Tensor download(const Tensor& device) {
  if (!device) return {};
  if (device.elements() == 0) return Tensor::zeros(device.dtype, device.shape);
  // Fetch everything between the view's first and last elements, then pack it on the host.
  int64_t span = 1;
  for (int axis = 0; axis < device.rank(); ++axis) span += (device.shape[axis] - 1) * device.strides[axis];
  Tensor host = Tensor::zeros(device.dtype, {span});
  wait_for_device();
  copy(Tensor::view(device.data, device.dtype, {span}, Device::cuda), host);
  wait_for_device();
  host.shape = device.shape;
  host.strides = device.strides;
  return host.is_contiguous() ? host.reshape(host.shape) : host.clone();
}

void synchronize(Stream stream) { check(cudaStreamSynchronize(stream), "waiting for a stream"); }

std::shared_ptr<CUstream_st> make_stream() {
  device_info();
  Stream stream = nullptr;
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "creating a stream");
  return {stream, cudaStreamDestroy};
}

Graph::Graph(const std::function<void(Stream)>& record) {
  const auto stream = make_stream();
  check(cudaStreamBeginCapture(stream.get(), cudaStreamCaptureModeThreadLocal), "starting a graph capture");
  cudaGraph_t graph = nullptr;
  try {
    record(stream.get());
  } catch (...) {
    if (cudaStreamEndCapture(stream.get(), &graph) == cudaSuccess) cudaGraphDestroy(graph);
    cudaGetLastError();  // Or the next launch would report the failed capture.
    throw;
  }
  check(cudaStreamEndCapture(stream.get(), &graph), "capturing a graph");
  const std::shared_ptr<CUgraph_st> owner(graph, cudaGraphDestroy);
  cudaGraphExec_t executable = nullptr;
  check(cudaGraphInstantiate(&executable, graph), "instantiating a graph");
  executable_ = std::shared_ptr<CUgraphExec_st>(executable, cudaGraphExecDestroy);
}

void Graph::replay(Stream stream) const {
  check(cudaGraphLaunch(static_cast<cudaGraphExec_t>(executable_.get()), stream), "replaying a graph");
}

double elapsed_microseconds(const std::function<void()>& work) {
  const auto start = record_event();
  work();
  const auto stop = record_event();
  check(cudaEventSynchronize(stop.get()), "waiting for timed work");
  float milliseconds = 0;
  check(cudaEventElapsedTime(&milliseconds, start.get(), stop.get()), "reading a timer");
  return milliseconds * 1e3;
}

}  // namespace lockstep::gpu
