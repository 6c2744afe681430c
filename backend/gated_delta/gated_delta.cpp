#include "backend/gated_delta/gated_delta.h"

#include "backend/device.h"
#include "metadata/error.h"
#include "metadata/float_environment.h"
#include "reference/gated_delta/arithmetic.h"
#include "reference/gated_delta/reference.h"

namespace lockstep::gated_delta {
namespace {

int64_t bytes_for(Form form, const Problem& p) {
  if constexpr (gpu::kBuilt) {
    if (form == Form::chunked) return kernels::chunked_workspace_bytes(p);
  }
  return kernels::kHeaderBytes;
}

kernels::Queue queue_for(const Launch& launch, int64_t bytes) {
  gpu::device_info();
  const Tensor& workspace = launch.workspace;
  const int64_t given = workspace.device == Device::cuda && workspace.is_contiguous() ? workspace.bytes() : 0;
  require(given >= bytes, "the workspace has {} bytes of contiguous GPU memory; this call needs {}", given,
          bytes);
  require(reinterpret_cast<uintptr_t>(workspace.data) % kernels::kHeaderBytes == 0,
          "the workspace has address {}; it must be a multiple of {}", workspace.data, kernels::kHeaderBytes);
  return {launch.stream, workspace.data, launch.reporting};
}

Launch launch_on(Device device, int64_t bytes) {
  return {device == Device::cuda ? gpu::allocate(DType::u8, {bytes}) : Tensor{}};
}

}  // namespace

int64_t workspace_bytes(const Args& args) { return bytes_for(args.form, describe(args)); }

void run(const Args& args, const Result& result, const Launch& launch) {
  const DefaultFloatEnvironment environment;
  const Problem p = describe(args, result);
  if (args.v.device == Device::cpu) {
    refuse_fault(find_fault(p));
    return args.form == Form::chunked ? reference::chunked(p) : reference::recurrent(p);
  }
  [[maybe_unused]] const kernels::Queue queue = queue_for(launch, bytes_for(args.form, p));
  if constexpr (gpu::kBuilt) {
    refuse_fault(args.form == Form::chunked ? kernels::chunked(p, queue) : kernels::recurrent(p, queue));
  }
}

void recompute_w_u_fwd(const WuArgs& args, const WuResult& result, const Launch& launch) {
  const WuProblem p = describe(args, result);
  if (args.v.device == Device::cpu) {
    refuse_fault(find_length_fault(p.batch));
    return reference::recompute_w_u(p);
  }
  [[maybe_unused]] const kernels::Queue queue = queue_for(launch, kWuWorkspaceBytes);
  if constexpr (gpu::kBuilt) refuse_fault(kernels::recompute_w_u(p, queue));
}

void check_deferred() {
  if constexpr (gpu::kBuilt) {
    if (gpu::available()) refuse_fault(kernels::take_deferred_fault());
  }
}

Args copy_to(Device device, const Args& host) {
  Args args = host;
  for (const auto& [name, member] : kTensors) args.*member = to_device(device, host.*member);
  if (device == Device::cpu) args.initial_state = host.initial_state.clone();
  return args;
}

Result allocate_result(const Args& args, bool with_h) {
  const Problem p = describe(args);
  const Device device = args.v.device;
  return {
      zeros_on(device, args.v.dtype, args.v.shape),
      p.state_indices ? args.initial_state : zeros_on(device, DType::f32, state_shape(args, p.state_rows)),
      with_h ? zeros_on(device, args.v.dtype, state_shape(args, p.batch.slots())) : Tensor{}};
}

Result run_on(Device device, const Args& host, bool with_h) {
  const Batch batch = describe(host).batch;
  const Args args = copy_to(device, host);
  const Result result = allocate_result(args, with_h);
  run(args, result, launch_on(device, workspace_bytes(args)));
  const Tensor h = with_h ? result.h.slice(0, 0, batch.chunks_before(batch.sequences)) : Tensor{};
  return {to_device(Device::cpu, result.o), to_device(Device::cpu, result.final_state),
          to_device(Device::cpu, h)};
}

WuResult recompute_w_u_on(Device device, const WuArgs& host) {
  describe(host);
  WuArgs args;
  for (const auto& [name, member] : kWuTensors) args.*member = to_device(device, host.*member);
  const WuResult result{zeros_on(device, args.v.dtype, w_shape(args)),
                        zeros_on(device, args.v.dtype, args.v.shape)};
  recompute_w_u_fwd(args, result, launch_on(device, kWuWorkspaceBytes));
  return {to_device(Device::cpu, result.w), to_device(Device::cpu, result.u)};
}

}  // namespace lockstep::gated_delta
