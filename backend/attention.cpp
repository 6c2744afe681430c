#include "backend/attention.h"

#include "backend/device.h"
#include "gpu/attention/attend.h"
#include "metadata/error.h"
#include "reference/attention.h"

namespace lockstep {

int64_t workspace_bytes(const AttentionArgs& args) {
  const AttentionProblem p = describe(args);
  return wanted_workspace_bytes(p, grid_of(p), shape_of(head_class_of(p)).value_width);
}

int64_t min_workspace_bytes() { return kMinWorkspaceBytes; }
int64_t max_workspace_bytes() { return kMaxWorkspaceBytes; }

Tensor allocate_workspace(Device device, int64_t bytes) {
  if (device == Device::cpu) return {};
  Tensor workspace = gpu::allocate(DType::u8, {bytes});
  gpu::fill_bytes(workspace.slice(0, 0, std::min(bytes, kWorkspaceHeaderBytes)), 0);
  gpu::synchronize();
  return workspace;
}

void attend(const AttentionArgs& args, const AttentionResult& result, const Tensor& workspace,
            gpu::Stream stream) {
  const AttentionProblem problem = describe(args, result);
  if (args.q.device == Device::cpu) {
    check_values(problem);
    reference::attend_vector(problem);
  } else if constexpr (gpu::kBuilt) {
    gpu::attention::attend(problem, {args.num_splits, args.max_seqlen_q}, workspace, stream);
  } else {
    throw DeviceError(gpu::unusable_reason());
  }
}

void check_workspace(const Tensor& workspace) {
  if (!workspace) return;
  if constexpr (gpu::kBuilt) refuse_faults(gpu::attention::take_faults(workspace));
}

AttentionResult allocate_result(const AttentionArgs& args) {
  describe(args);
  const ResultLayout layout = result_layout(args);
  return {zeros_on(args.q.device, layout.out_type, layout.out_shape),
          zeros_on(args.q.device, DType::f32, layout.lse_shape)};
}

AttentionArgs upload(const AttentionArgs& host) {
  const bool value_is_view = describe(host).latent && !host.qv;
  AttentionArgs device = host;
  if (value_is_view) device.v_cache = {};
  for (const auto& [name, member] : kAttentionTensors) device.*member = gpu::upload(device.*member);
  if (value_is_view) device.v_cache = device.k_cache.slice(-1, 0, host.v_cache.shape[-1]);
  return device;
}

AttentionResult attend_on(Device device, const AttentionArgs& host) {
  if (device == Device::cpu) {
    AttentionResult result = allocate_result(host);
    attend(host, result);
    return result;
  }
  check_values(describe(host));
  const AttentionArgs args = upload(host);
  const AttentionResult result = allocate_result(args);
  const Tensor workspace = allocate_workspace(device, workspace_bytes(args));
  attend(args, result, workspace);
  check_workspace(workspace);
  return {gpu::download(result.out), gpu::download(result.lse)};
}

}  // namespace lockstep
