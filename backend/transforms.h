// The metadata transforms, by name, on either device. docs/metadata.md lists the ops and their fields.
//
//   Fields fields{{"cu_seqlens", lengths}, {"chunk_size", 64}};
//   allocate_outputs("chunk_indices", fields, Device::cuda);
//   run_transform("chunk_indices", fields, flag, stream);
//   const Tensor& pairs = tensor_field(fields, "chunk_indices");
#pragma once

#include <span>

#include "backend/error_flag.h"
#include "metadata/transform/fields.h"

namespace lockstep {

std::span<const std::string_view> transform_names();

struct TransformLayout {
  std::vector<OutputLayout> outputs;
  std::vector<const char*> fields;  ///< Every name that the op looks for, given these inputs.
};

/// Checks the lengths and sizes the outputs. A list of lengths in device memory is copied to the host, unless
/// a host field with "_cpu" after its name (seq_lens_cpu) holds the same values.
TransformLayout transform_layout(std::string_view op, const Fields& fields);

/// Adds each output that `fields` lacks. An output that it has is the caller's buffer, and may be larger.
void allocate_outputs(std::string_view op, Fields& fields, Device device);
Tensor allocate_output(const OutputLayout& layout, Device device);

/// Writes the outputs in `fields`. All its arrays are on one device.
///
/// On the CPU, invalid input throws InputError before anything is written. On the GPU the call only enqueues
/// kernels, with no copy or allocation, so a graph can capture it; they stay in bounds and set `flag`. Bad
/// lengths, request indices or buffer sizes then stop all writing, and a bad slot or mask is copied and
/// flagged.
void run_transform(std::string_view op, const Fields& fields, const ErrorFlag& flag = ErrorFlag(),
                   gpu::Stream stream = nullptr);

/// Throws what run_transform would for host fields, and writes nothing.
void check_transform(std::string_view op, const Fields& fields);

/// Checks host inputs, computes on `device`, and returns the outputs in host memory. It changes no input.
Fields transform_on(Device device, std::string_view op, const Fields& inputs);

/// The same fields, with every array on `device`.
Fields to_device(Device device, Fields fields);

}  // namespace lockstep
