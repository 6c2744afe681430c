#include "tools/python/bindings/call.h"

#include <bit>
#include <map>
#include <tuple>

#include "backend/attention.h"
#include "metadata/error.h"

#if LOCKSTEP_WITH_CUDA
#include "gpu/cuda_check.h"
#endif

namespace lockstep::python {
namespace {

/// What torch.cuda's public functions call, without their microseconds of Python.
struct TorchCuda {
  nb::object core = Torch::get().module.attr("_C");
  nb::object enter = core.attr("_cuda_exchangeDevice");
  nb::object leave = core.attr("_cuda_maybeExchangeDevice");
  nb::object current_stream = core.attr("_cuda_getCurrentRawStream");
  /// torch.empty_strided on the current GPU, as compiled models call it.
  nb::object allocate = core.attr("_dynamo").attr("guards").attr("_empty_strided_cuda");

  static const TorchCuda& get() {
    static const auto* const cuda = new TorchCuda;
    return *cuda;
  }
};

/// Tells one graph capture from another. 0: the stream is not being captured.
uint64_t capture_id([[maybe_unused]] gpu::Stream stream) {
  unsigned long long id = 0;
#if LOCKSTEP_WITH_CUDA
  cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
  gpu::check(cudaStreamGetCaptureInfo(stream, &status, &id), "asking whether a graph is being captured");
  if (status == cudaStreamCaptureStatusNone) return 0;
#endif
  return id;
}

struct Workspace {
  nb::object memory;
  Tensor view;
  uint64_t capture = 0;
};

/// By device, stream and whether it belongs to a graph. The interpreter's lock guards it.
auto& workspaces() {
  static auto* const all = new std::map<std::tuple<int, gpu::Stream, bool>, Workspace>;
  return *all;
}

struct DeviceFlag {
  nb::object anchor;  ///< A tensor on the device.
  ErrorFlag flag;
};

auto& error_flags() {
  static auto* const all = new std::map<int, DeviceFlag>;
  return *all;
}

Tensor header_of(const Tensor& workspace) { return workspace.slice(0, 0, kWorkspaceHeaderBytes); }

/// Bad metadata may upset attention as well. Every record is cleared, and the metadata's is reported.
void check_indices() {
  std::exception_ptr first;
  const auto check = [&](nb::handle on_device, const auto& read) {
    try {
      const Call call(on_device, "the record");
      read();
    } catch (const InputError&) {
      if (!first) first = std::current_exception();
    }
  };
  for (const auto& entry : error_flags()) check(entry.second.anchor, [&] { entry.second.flag.check(); });
  for (const auto& entry : workspaces()) {
    if (entry.second.capture == 0) check(entry.second.memory, [&] { check_workspace(entry.second.view); });
  }
  if (first) std::rethrow_exception(first);
}

const Binding kBinding([](nb::module_& module) { module.def("check_indices", check_indices); });

}  // namespace

Call::Call(nb::handle leader, const char* name)
    : object_(leader), name_(name), leader_(tensor_from(leader, name, device_)) {
  require(leader_.present, "{} is None; it must be a torch.Tensor", name);
  if (!on_gpu()) return;
  const TorchCuda& cuda = TorchCuda::get();
  stream_ = reinterpret_cast<gpu::Stream>(nb::cast<uintptr_t>(cuda.current_stream(device_)));
  previous_device_ = nb::cast<int>(cuda.enter(device_));
}

Call::~Call() {
  if (previous_device_ != device_) TorchCuda::get().leave(previous_device_);
}

Tensor Call::tensor(nb::handle object, const char* name) const {
  int ordinal = -1;
  Tensor tensor = tensor_from(object, name, ordinal);
  if (tensor && ordinal != device_) {
    refuse("{} is on {}, but {} is on {}", name, device_name(object).c_str(), name_,
           device_name(object_).c_str());
  }
  return tensor;
}

Tensor Call::with_contiguous_rows(nb::handle object, const Tensor& view) const {
  // Descales are broadcast with a stride of 0, and lists may have any stride.
  if (view.rank() < 2 || view.shape[-1] < 2 || view.strides[-1] == 1 || view.dtype == DType::f32) return view;
  return tensor_from(temporaries_.emplace_back(object.attr("contiguous")()), name_);
}

Tensor Call::output(nb::handle object, const char* name) const {
  Tensor view = tensor(object, name);
  for (int axis = 0; axis < view.rank(); ++axis) {
    if (view.shape[axis] > 1 && view.strides[axis] == 0 && view.elements() > 0) {
      refuse("{} has strides {}; its elements must not share memory", name, to_string(view.strides));
    }
  }
  return view;
}

std::pair<nb::object, Tensor> Call::empty(DType dtype, const Extents& shape) const {
  Tensor view = Tensor::view(nullptr, dtype, shape, leader_.device);
  nb::object object =
      on_gpu() ? TorchCuda::get().allocate(to_tuple(shape), to_tuple(view.strides), torch_dtype(dtype))
               : object_.attr("new_empty")(to_tuple(shape), nb::arg("dtype") = torch_dtype(dtype));
  view.data = reinterpret_cast<void*>(nb::cast<uintptr_t>(object.attr(Torch::get().data_ptr)()));
  return {std::move(object), view};
}

Tensor Call::scratch(DType dtype, const Extents& shape) const {
  auto [object, view] = empty(dtype, shape);
  temporaries_.push_back(std::move(object));
  return view;
}

const ErrorFlag& Call::error_flag() const {
  auto found = error_flags().find(device_);
  if (found == error_flags().end()) {
    require(!on_gpu() || capture_id(stream_) == 0, "run this call once before capturing it in a CUDA graph");
    found = error_flags()
                .emplace(device_, DeviceFlag{empty(DType::u8, {0}).first, ErrorFlag(leader_.device)})
                .first;
  }
  return found->second.flag;
}

Tensor Call::workspace(int64_t bytes) const {
  const uint64_t capture = capture_id(stream_);
  const std::tuple key{device_, stream_, capture != 0};
  const auto found = workspaces().find(key);
  const bool continues = found != workspaces().end() && found->second.capture == capture;
  if (continues && found->second.view.shape[0] >= bytes) return found->second.view;

  const auto rounded = static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(bytes)));
  auto [memory, view] = empty(DType::u8, {std::max(bytes, std::min(rounded, max_workspace_bytes()))});
  if (continues && capture == 0) {
    gpu::copy(header_of(found->second.view), header_of(view), stream_);  // It may record bad indices.
  } else {
    gpu::fill_bytes(header_of(view), 0, stream_);
  }
  // PyTorch reuses the old memory only in this stream's order, or within the pool of the graph that used it.
  workspaces()[key] = {std::move(memory), view, capture};
  return view;
}

}  // namespace lockstep::python
