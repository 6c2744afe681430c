#include "backend/merge.h"

#include "backend/device.h"
#include "backend/rows.h"
#include "metadata/error.h"
#include "metadata/tensor_checks.h"

namespace lockstep {
namespace {

/// `like` is the first state's output.
rows::State describe(const AttentionState& state, const char* output, const char* lse, const Tensor& like) {
  const Vectors vectors = head_vectors(state.output, output, like.device);
  if (state.output.dtype != like.dtype || state.output.shape != like.shape) {
    refuse("{} is {} {}, but v_a is {} {}", output, name_of(state.output.dtype),
           to_string(state.output.shape), name_of(like.dtype), to_string(like.shape));
  }
  const Tensor& s = state.lse;
  require(s.present, "{} is missing", lse);
  require_device(s, lse, like.device, "v_a");
  if (const Extents shape{like.shape[0], like.shape[1]}; s.dtype != DType::f32 || s.shape != shape) {
    refuse("{} is {} {}; it must be float32 {}, by token and then head", lse, name_of(s.dtype),
           to_string(s.shape), to_string(shape));
  }
  constexpr int64_t kSize = sizeof(float);
  return {vectors, {s.as<char>(), s.strides[0] * kSize, 0, s.strides[1] * kSize, 1, DType::f32}};
}

}  // namespace

void merge_states(const AttentionState& a, const AttentionState& b, const AttentionState& merged,
                  gpu::Stream stream) {
  const Tensor& like = a.output;
  const rows::State first = describe(a, "v_a", "s_a", like);
  const rows::State second = describe(b, "v_b", "s_b", like);
  const rows::State result = describe(merged, "v_merged", "s_merged", like);
  require_rows(like.shape[0] * like.shape[1], "tokens x heads");
  const auto run = [&]<DType kType>() {
    run_rows(rows::Merge<kType>{first, second, result, like.shape[0], static_cast<int>(like.shape[1])},
             like.device, nullptr, stream);
  };
  switch (like.dtype) {
    case DType::f32:
      return run.operator()<DType::f32>();
    case DType::bf16:
      return run.operator()<DType::bf16>();
    case DType::f16:
      return run.operator()<DType::f16>();
    default:
      refuse("v_a has type {}; it must be float32, float16 or bfloat16", name_of(like.dtype));
  }
}

AttentionState merge_on(Device device, const AttentionState& a, const AttentionState& b) {
  const auto moved = [](Device to, const AttentionState& state) {
    return AttentionState{to_device(to, state.output), to_device(to, state.lse)};
  };
  const AttentionState merged{zeros_on(device, a.output.dtype, a.output.shape),
                              zeros_on(device, DType::f32, a.lse.shape)};
  merge_states(moved(device, a), moved(device, b), merged);
  return moved(Device::cpu, merged);
}

}  // namespace lockstep
