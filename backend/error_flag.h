// Where kernels report bad values that only the device holds.
#pragma once

#include "gpu/runtime.h"
#include "metadata/transform/violation.h"

namespace lockstep {

/// Keeps the first violation until it is read. Copies share one flag, and any number of streams may use it.
class ErrorFlag {
 public:
  /// For the GPU this allocates, so make it before capturing a graph. The CPU throws instead of flagging.
  explicit ErrorFlag(Device device = Device::cpu);

  /// Waits for the device. Throws InputError, naming the field and its value, if the flag is set, and clears
  /// it.
  void check() const;

  /// For kernels. Refuses a flag that was made for the CPU.
  [[nodiscard]] rules::ViolationRecord* record() const;

 private:
  Tensor memory_;
};

}  // namespace lockstep
