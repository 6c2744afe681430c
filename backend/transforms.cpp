#include "backend/transforms.h"

#include "backend/device.h"
#include "gpu/metadata/launch.h"
#include "metadata/error.h"

namespace lockstep {
namespace {

/// Moves every array of host fields into one block, so that one copy takes them all to the GPU or back.
Tensor pack(Fields& fields) {
  const auto for_arrays = [&](const auto& visit) {
    constexpr int64_t kAlignment = 256;
    int64_t offset = 0;
    for (auto& [name, field] : fields) {
      auto* tensor = std::get_if<Tensor>(&field);
      if (tensor == nullptr || !tensor->present || tensor->device != Device::cpu) continue;
      const int64_t bytes = tensor->bytes();
      visit(*tensor, offset);
      offset += round_up(bytes + 1, kAlignment);
    }
    return offset;
  };
  const Tensor block = Tensor::zeros(DType::u8, {for_arrays([](Tensor&, int64_t) {})});
  for_arrays([&](Tensor& tensor, int64_t offset) {
    const Tensor packed = tensor.is_contiguous() ? tensor : tensor.clone();
    std::copy_n(packed.as<char>(), packed.bytes(), block.as<char>() + offset);
    tensor = Tensor::view(block.as<char>() + offset, tensor.dtype, tensor.shape);
    tensor.owner = block.owner;
  });
  return block;
}

/// Points the arrays that lie in one block to the same places in its copy.
void rebase(Fields& fields, const Tensor& from, const Tensor& to) {
  for (auto& [name, field] : fields) {
    auto* tensor = std::get_if<Tensor>(&field);
    if (tensor == nullptr || tensor->owner != from.owner) continue;
    tensor->data = to.as<char>() + (tensor->as<char>() - from.as<char>());
    tensor->device = to.device;
    tensor->owner = to.owner;
  }
}

Tensor upload_all(Fields& fields) {
  const Tensor host = pack(fields);
  Tensor device = gpu::upload(host);
  rebase(fields, host, device);
  return device;
}

}  // namespace

std::span<const std::string_view> transform_names() { return rules::kOps; }

TransformLayout transform_layout(std::string_view op, const Fields& fields) {
  rules::Binder::Sizing sizing{[](const Tensor& tensor) { return to_device(Device::cpu, tensor); }};
  rules::Binder binder(fields, &sizing);
  const rules::Rule rule = rules::bind_rule(op, binder);
  if (!binder.skipped()) rules::measure_on_host(rule, binder.steps(), sizing.outputs);
  return {std::move(sizing.outputs), std::move(sizing.names)};
}

Tensor allocate_output(const OutputLayout& layout, Device device) {
  if (layout.fill == 0) return zeros_on(device, layout.dtype, layout.shape);
  const Tensor host = Tensor::zeros(layout.dtype, layout.shape);
  if (layout.dtype == DType::i64) {
    std::fill_n(host.as<int64_t>(), host.elements(), layout.fill);
  } else {
    std::fill_n(host.as<int32_t>(), host.elements(), layout.fill);
  }
  return to_device(device, host);
}

void allocate_outputs(std::string_view op, Fields& fields, Device device) {
  for (const OutputLayout& layout : transform_layout(op, fields).outputs) {
    if (layout.present && !tensor_field(fields, layout.name))
      fields[layout.name] = allocate_output(layout, device);
  }
}

void run_transform(std::string_view op, const Fields& fields, const ErrorFlag& flag, gpu::Stream stream) {
  rules::Binder binder(fields);
  const rules::Rule rule = rules::bind_rule(op, binder);
  if (binder.skipped()) return;
  if (binder.device() == Device::cpu) {
    rules::check_on_host(rule, binder.steps());
    rules::write_on_host(rule, binder.steps());
  } else if constexpr (gpu::kBuilt) {
    gpu::launch_rule(rule, binder, flag.record(), stream);
  } else {
    throw DeviceError(gpu::unusable_reason());
  }
}

void check_transform(std::string_view op, const Fields& fields) {
  rules::Binder binder(fields);
  const rules::Rule rule = rules::bind_rule(op, binder);
  require(binder.device() == Device::cpu, "only fields in host memory can be checked in advance");
  if (!binder.skipped()) rules::check_on_host(rule, binder.steps());
}

Fields transform_on(Device device, std::string_view op, const Fields& inputs) {
  Fields fields = inputs;
  std::vector<const char*> outputs;
  for (const OutputLayout& layout : transform_layout(op, inputs).outputs) {
    const Tensor& given = tensor_field(inputs, layout.name);
    if (!given && !layout.present) continue;
    fields[layout.name] = given ? given.clone() : allocate_output(layout, Device::cpu);
    outputs.push_back(layout.name);
  }
  if (device == Device::cpu) {
    run_transform(op, fields);
  } else {
    check_transform(op, fields);
    const Tensor block = upload_all(fields);
    const ErrorFlag flag(device);
    run_transform(op, fields, flag);
    flag.check();
    rebase(fields, block, gpu::download(block));
  }
  Fields results;
  for (const char* name : outputs) results[name] = tensor_field(fields, name);
  return results;
}

Fields to_device(Device device, Fields fields) {
  if (device == Device::cuda) upload_all(fields);
  for (auto& [name, field] : fields) {
    if (auto* tensor = std::get_if<Tensor>(&field)) *tensor = to_device(device, *tensor);
  }
  return fields;
}

}  // namespace lockstep
