#include "backend/error_flag.h"

#include "metadata/error.h"

namespace lockstep {

ErrorFlag::ErrorFlag(Device device) {
  if (device == Device::cuda) memory_ = gpu::zeros(DType::u8, {sizeof(rules::ViolationRecord)});
}

void ErrorFlag::check() const {
  if (!memory_) return;
  const rules::ViolationRecord found = *gpu::download(memory_).as<rules::ViolationRecord>();
  if (found.claimed == 0) return;
  gpu::fill_bytes(memory_, 0);
  gpu::synchronize();
  rules::raise(found.violation);
}

rules::ViolationRecord* ErrorFlag::record() const {
  require(memory_.present, "the tensors are on cuda, but the error flag was made for the cpu");
  return memory_.as<rules::ViolationRecord>();
}

}  // namespace lockstep
