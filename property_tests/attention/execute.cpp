#include "property_tests/attention/execute.h"

#include <cstring>

#include "backend/attention.h"
#include "property_tests/harness/device_copy.h"
#include "tools/io/attention/case.h"

namespace lockstep::props {
namespace {

constexpr int kMarker = 0x5a;
constexpr int64_t kGuardBytes = 256;

/// Every tensor that the GPU touches.
struct Operands {
  AttentionArgs args;
  Outputs outputs;

  std::vector<Tensor*> tensors() {
    std::vector<Tensor*> all{&outputs.memory, &outputs.result.out, &outputs.result.lse};
    for (const auto& [name, member] : kAttentionTensors) all.push_back(&(args.*member));
    return all;
  }
};

int64_t bytes_of(Workspace kind, const AttentionArgs& args) {
  const int64_t least = min_workspace_bytes();
  const int64_t full = workspace_bytes(args);
  if (kind == Workspace::full) return full;
  return kind == Workspace::least ? least : least + std::min<int64_t>((full - least) / 2, 64 << 10);
}

/// One allocation serves all of a thread's calls, so each finds the leftovers of the last.
Tensor workspace_for(const AttentionArgs& args, Workspace kind) {
  if (exact_allocations()) return allocate_workspace(Device::cuda, bytes_of(kind, args));
  thread_local const Tensor workspace = allocate_workspace(Device::cuda, max_workspace_bytes());
  return workspace.slice(0, 0, bytes_of(kind, args));
}

void fetch(const Outputs& device, const Outputs& host, const Tensor& workspace) {
  gpu::copy(device.memory, host.memory, thread_stream());
  gpu::synchronize(thread_stream());
  check_workspace(workspace);
}

}  // namespace

Outputs blank_outputs(const Call& call) {
  const Layout& layout = call.scenario.layout;
  const ResultLayout wanted = result_layout(call.args);
  Extents padded = wanted.out_shape;
  if (layout.strided) padded[-1] += 8, padded[-2] += 1;
  const int64_t out_bytes = byte_size(wanted.out_type, padded);
  const Tensor memory =
      Tensor::zeros(DType::u8, {out_bytes + byte_size(DType::f32, wanted.lse_shape) + 3 * kGuardBytes});
  std::memset(memory.data, kMarker, memory.bytes());
  const auto view = [&](int64_t offset, DType type, const Extents& shape) {
    Tensor tensor = Tensor::view(memory.as<char>() + offset, type, shape);
    tensor.owner = memory.owner;
    return tensor;
  };
  const Tensor out = view(kGuardBytes, wanted.out_type, padded)
                         .slice(-1, 0, wanted.out_shape[-1])
                         .slice(-2, 0, wanted.out_shape[-2]);
  Extents lse_shape = wanted.lse_shape;
  if (layout.strided) std::swap(lse_shape[-1], lse_shape[-2]);
  Tensor lse = view(out_bytes + 2 * kGuardBytes, DType::f32, lse_shape);
  if (layout.strided) lse = lse.transpose(-1, -2);
  return {{out, layout.without_lse ? Tensor{} : lse}, memory};
}

Outputs execute(const Call& call, Device device) {
  Outputs outputs = blank_outputs(call);
  if (device == Device::cpu) {
    attend(call.args, outputs.result);
    return outputs;
  }
  Operands operands{call.args, outputs};
  const DeviceCopy copy(operands.tensors());
  const Tensor workspace = workspace_for(operands.args, call.scenario.schedule.workspace);
  attend(operands.args, operands.outputs.result, workspace, thread_stream());
  fetch(operands.outputs, outputs, workspace);
  return outputs;
}

Outputs replay_after(const Call& first, const Call& call) {
  Operands captured{first.args, blank_outputs(first)};
  const DeviceCopy copy(captured.tensors());
  const Tensor workspace = workspace_for(captured.args, call.scenario.schedule.workspace);
  const gpu::Graph graph(
      [&](gpu::Stream stream) { attend(captured.args, captured.outputs.result, workspace, stream); });
  graph.replay(thread_stream());
  Operands next{call.args, blank_outputs(call)};
  copy.reload(next.tensors());
  graph.replay(thread_stream());
  fetch(captured.outputs, next.outputs, workspace);
  return next.outputs;
}

void save_case(const std::string& path, const Call& call, const AttentionResult& result) {
  io::TensorFile file = io::attention_case(call.args, result);
  file.metadata["source"] = to_string(call.scenario);
  io::write_safetensors(path, file);
}

void save_on_failure(Trial& trial, const Call& call, const AttentionResult& result) {
  trial.on_failure([call, result](const std::string& path) { save_case(path, call, result); });
}

}  // namespace lockstep::props
