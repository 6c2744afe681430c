// One call from Python: its tensors, its device, and on a GPU its stream and scratch memory.
#pragma once

#include <utility>
#include <vector>

#include "backend/error_flag.h"
#include "tools/python/bindings/torch.h"

namespace lockstep::python {

class Call {
 public:
  /// The call runs on the device of the tensor `leader`, which is current while the call lives.
  Call(nb::handle leader, const char* name);
  ~Call();
  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;

  [[nodiscard]] const Tensor& leader() const { return leader_; }
  [[nodiscard]] bool on_gpu() const { return leader_.device == Device::cuda; }
  /// Which GPU.
  [[nodiscard]] int ordinal() const { return device_; }
  /// PyTorch's current stream.
  [[nodiscard]] gpu::Stream stream() const { return stream_; }

  /// As tensor_from, and refuses a tensor on another device than the leader's.
  [[nodiscard]] Tensor tensor(nb::handle object, const char* name) const;

  /// As `tensor`, for a small input whose last axis must be contiguous: it is copied if that is not so.
  [[nodiscard]] Tensor rows(nb::handle object, const char* name) const {
    return with_contiguous_rows(object, tensor(object, name));
  }
  [[nodiscard]] Tensor leader_rows() const { return with_contiguous_rows(object_, leader_); }

  /// As `tensor`, and refuses one whose elements share memory because it was expanded.
  [[nodiscard]] Tensor output(nb::handle object, const char* name) const;

  /// A new uninitialised tensor on the call's device, and its view.
  [[nodiscard]] std::pair<nb::object, Tensor> empty(DType dtype, const Extents& shape) const;

  /// Likewise, but it lives only as long as the call. Kernels on the call's stream may still use it.
  [[nodiscard]] Tensor scratch(DType dtype, const Extents& shape) const;

  /// At least `bytes` of uint8 GPU memory for backend/attention.h, kept for this stream. A graph that is
  /// being captured gets its own from the graph's pool, so graphs and eager calls never share one.
  [[nodiscard]] Tensor workspace(int64_t bytes) const;

  /// The device's flag, which check_indices reads. A GPU's first use allocates it, which no graph can
  /// capture.
  [[nodiscard]] const ErrorFlag& error_flag() const;

  /// Runs `work`, which must not touch Python. Other Python threads run meanwhile if it computes on the CPU.
  template <class Work>
  void run(const Work& work) const {
    if (on_gpu()) {
      work();
    } else {
      const nb::gil_scoped_release unlocked;
      work();
    }
  }

 private:
  [[nodiscard]] Tensor with_contiguous_rows(nb::handle object, const Tensor& view) const;

  mutable std::vector<nb::object> temporaries_;
  nb::handle object_;
  const char* name_;
  int device_ = -1, previous_device_ = -1;  ///< -1 is the CPU.
  Tensor leader_;
  gpu::Stream stream_ = nullptr;
};

}  // namespace lockstep::python
