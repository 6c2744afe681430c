#include "backend/transforms.h"

#include "backend/device.h"
#include "gpu/metadata/launch.h"
#include "metadata/error.h"

namespace lockstep {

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
    if (layout.present && !tensor_field(fields, layout.name)) fields[layout.name] = allocate_output(layout, device);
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
  if (device == Device::cuda) check_transform(op, fields);
  fields = to_device(device, std::move(fields));
  const ErrorFlag flag(device);
  run_transform(op, fields, flag);
  flag.check();
  Fields results;
  for (const char* name : outputs) results[name] = to_device(Device::cpu, tensor_field(fields, name));
  return results;
}

Fields to_device(Device device, Fields fields) {
  for (auto& [name, field] : fields) {
    if (auto* tensor = std::get_if<Tensor>(&field)) *tensor = to_device(device, *tensor);
  }
  return fields;
}

}  // namespace lockstep
