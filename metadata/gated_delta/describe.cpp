// Checks a gated delta call's types, shapes and scalars.
#include <cmath>
#include <limits>

#include "metadata/gated_delta/args.h"
#include "metadata/tensor_checks.h"

namespace lockstep::gated_delta {
namespace {

/// The kernels read and write vectors in pieces of this many bytes.
constexpr int kPieceBytes = 16;

void require_floats(const Tensor& tensor, const char* name) {
  require(tensor.dtype == DType::bf16 || tensor.dtype == DType::f16 || tensor.dtype == DType::f32,
          "{} has type {}; it must be bfloat16, float16 or float32", name, name_of(tensor.dtype));
}

int64_t stride_of(const Tensor& tensor, int axis) {
  return tensor.shape[axis] > 1 ? tensor.strides[axis] : 0;
}

void require_vectors(const Tensor& tensor, const char* name) {
  if (has_usable_vectors(tensor)) return;
  if (tensor.strides[-1] != 1) {
    refuse("{} has strides {}; its last axis must be contiguous", name, to_string(tensor.strides));
  }
  refuse(
      "{} has strides {} and address {}; on the GPU each of its vectors must start at a multiple of {} bytes",
      name, to_string(tensor.strides), tensor.data, kPieceBytes);
}

/// Checks tensors against the token axes of `v`.
class TokenAxes {
 public:
  explicit TokenAxes(const Tensor& v) : v_(v) {
    require(v.present, "v is missing");
    if (v.rank() != 3 && v.rank() != 4) {
      refuse("v has shape {}; it must be [batch, tokens, heads, size] or [tokens, heads, size]",
             to_string(v.shape));
    }
  }

  [[nodiscard]] Batch batch(const Tensor& cu_seqlens) const {
    const int64_t outer = v_.rank() == 4 ? v_.shape[0] : 1;
    Batch batch;
    batch.cu_seqlens = index_list(cu_seqlens, "cu_seqlens");
    require(!cu_seqlens || cu_seqlens.shape[0] > 0, "cu_seqlens is empty; it needs sequences + 1 entries");
    require(!cu_seqlens || outer == 1, "v has a batch of {}; with cu_seqlens it must be 1", outer);
    batch.sequences =
        count(cu_seqlens ? cu_seqlens.shape[0] - 1 : outer, "the number of sequences", kMaxSequences);
    batch.length = count(v_.shape[-3], "the number of tokens", kMaxTokenHeads);
    count(outer * batch.length * heads(), "tokens x heads", kMaxTokenHeads);
    return batch;
  }

  [[nodiscard]] int heads() const { return count(v_.shape[-2], "the number of value heads", kMaxHeads); }

  /// The value heads that share each head of `keys`.
  [[nodiscard]] int group(const Tensor& keys, const char* name) const {
    require(keys.present, "{} is missing", name);
    if (keys.rank() != v_.rank()) {
      refuse("{} has shape {}; it must have {} dimensions, as v does", name, to_string(keys.shape),
             v_.rank());
    }
    const int64_t key_heads = keys.shape[-2];
    require(heads() > 0 && key_heads > 0 && heads() % key_heads == 0,
            "v has {} heads, which is not a positive multiple of {}'s {}", heads(), name, key_heads);
    return static_cast<int>(heads() / key_heads);
  }

  /// A vector for each token and head. An absent tensor gives an absent array.
  [[nodiscard]] TokenArray vectors(const Tensor& tensor, const char* name, int64_t heads,
                                   int64_t width) const {
    if (!tensor) return {};
    Extents shape = v_.shape;
    shape[-2] = heads;
    shape[-1] = width;
    const TokenArray array = bind(tensor, name, shape, width);
    require(width > 0 && width % 8 == 0 && width <= kMaxHeadSize,
            "{} has head size {}; it must be a multiple of 8 up to {}", name, width, kMaxHeadSize);
    require_vectors(tensor, name);
    return array;
  }

  /// Likewise, but the tensor must be there and have v's type.
  [[nodiscard]] TokenArray operand(const Tensor& tensor, const char* name, int64_t heads,
                                   int64_t width) const {
    require(tensor.present, "{} is missing", name);
    require(tensor.dtype == v_.dtype, "{} has type {}; it must be v's type, {}", name, name_of(tensor.dtype),
            name_of(v_.dtype));
    return vectors(tensor, name, heads, width);
  }

  /// A number for each token and value head.
  [[nodiscard]] TokenArray numbers(const Tensor& tensor, const char* name) const {
    if (!tensor) return {};
    return bind(tensor, name, Extents(std::span(v_.shape.begin(), v_.shape.end() - 1)), 1);
  }

  /// A number for each value head.
  [[nodiscard]] TokenArray by_head(const Tensor& tensor, const char* name) const {
    if (!tensor) return {};
    require_floats(tensor, name);
    require_shape(tensor, name, {heads()});
    return {tensor.data, 0, 0, tensor.strides[0], 1, tensor.dtype};
  }

 private:
  [[nodiscard]] TokenArray bind(const Tensor& tensor, const char* name, const Extents& shape,
                                int64_t width) const {
    require_floats(tensor, name);
    require_shape(tensor, name, shape);
    const int token = v_.rank() - 3;
    return {tensor.data,
            token == 1 ? stride_of(tensor, 0) : 0,
            stride_of(tensor, token),
            stride_of(tensor, token + 1),
            static_cast<int>(width),
            tensor.dtype};
  }

  const Tensor& v_;
};

/// An output whose elements overlap would depend on the order of the writes.
void require_output(const Tensor& tensor, const char* name, const Tensor& v) {
  require_device(tensor, name, v.device, "v");
  for (int axis = 0; axis < tensor.rank(); ++axis) {
    if (tensor.shape[axis] > 1 && tensor.strides[axis] == 0 && tensor.elements() > 0) {
      refuse("{} has strides {}; its elements must not overlap", name, to_string(tensor.strides));
    }
  }
}

void require_tensor_core_type(const Tensor& v) {
  require(v.dtype == DType::bf16 || v.dtype == DType::f16,
          "v has type {}; the chunked form needs bfloat16 or float16 (the recurrent form also takes float32)",
          name_of(v.dtype));
}

StateArray states(const Args& a, const Tensor& tensor, const char* name, DType type, int64_t rows) {
  if (!tensor) return {};
  require_type(tensor, name, type);
  require_shape(tensor, name, state_shape(a, rows));
  require_vectors(tensor, name);
  constexpr int kMaxStride = std::numeric_limits<int32_t>::max() / kMaxHeadSize;
  require(0 <= tensor.strides[2] && tensor.strides[2] <= kMaxStride,
          "{} has a stride of {} within a state; it must be from 0 to {}", name, tensor.strides[2],
          kMaxStride);
  const int key_axis = a.state_v_first ? 3 : 2;
  return {tensor.data, tensor.strides[0], tensor.strides[1], static_cast<int>(tensor.strides[key_axis]),
          static_cast<int>(tensor.strides[5 - key_axis])};
}

void describe_gates(const Args& a, const TokenAxes& axes, Problem& p) {
  const bool beta_by_column = a.beta.rank() == a.v.rank();
  if (a.form == Form::chunked) {
    require(!a.gk && !a.gv, "{} is given; only the recurrent form takes it", a.gk ? "gk" : "gv");
  }
  p.g = axes.numbers(a.g, "g");
  p.gk = axes.vectors(a.gk, "gk", p.heads, p.k.width);
  p.gv = axes.vectors(a.gv, "gv", p.heads, p.v.width);
  p.beta = beta_by_column && a.form == Form::recurrent ? axes.vectors(a.beta, "beta", p.heads, p.v.width)
                                                       : axes.numbers(a.beta, "beta");
  if (a.use_gate_in_kernel) {
    require(a.g && a.A_log, "use_gate_in_kernel is set, but {} is missing", a.g ? "A_log" : "g");
    p.a_log = axes.by_head(a.A_log, "A_log");
    p.dt_bias = axes.by_head(a.dt_bias, "dt_bias");
  }
  require(a.beta || !a.use_beta_sigmoid_in_kernel, "use_beta_sigmoid_in_kernel is set, but beta is missing");
  require(a.use_beta_sigmoid_in_kernel || !a.allow_neg_eigval,
          "allow_neg_eigval is set; it needs use_beta_sigmoid_in_kernel");
  if (a.use_beta_sigmoid_in_kernel) p.beta_ceiling = a.allow_neg_eigval ? 2 : 1;
}

void describe_states(const Args& a, Problem& p) {
  p.state_indices = index_list(a.initial_state_indices, "initial_state_indices", p.batch.sequences);
  p.state_rows = p.batch.sequences;
  p.value_first = a.state_v_first;
  if (p.state_indices) {
    require(a.initial_state.present,
            "initial_state_indices is given, but the pool, initial_state, is missing");
    count(p.batch.sequences, "the number of sequences that use a pool", kMaxPooledSequences);
    p.state_rows = count(a.initial_state.shape[0], "the number of states");
  }
  p.initial_state = states(a, a.initial_state, "initial_state", DType::f32, p.state_rows);
}

}  // namespace

const char* name_of(Form form) { return form == Form::recurrent ? "recurrent" : "chunked"; }

bool has_usable_vectors(const Tensor& tensor) {
  if (tensor.rank() == 0 || tensor.elements() == 0) return true;
  auto offsets = reinterpret_cast<uintptr_t>(tensor.data);
  for (int axis = 0; axis < tensor.rank() - 1; ++axis)
    offsets |= stride_of(tensor, axis) * size_of(tensor.dtype);
  return tensor.strides[-1] == 1 && (tensor.device == Device::cpu || offsets % kPieceBytes == 0);
}

Extents state_shape(const Args& args, int64_t rows) {
  const int64_t dk = args.k.shape[-1];
  const int64_t dv = args.v.shape[-1];
  return {rows, args.v.shape[-2], args.state_v_first ? dv : dk, args.state_v_first ? dk : dv};
}

Problem describe(const Args& args) {
  const TokenAxes axes(args.v);
  for (const auto& [name, member] : kTensors) require_device(args.*member, name, args.v.device, "v");
  Problem p;
  p.batch = axes.batch(args.cu_seqlens);
  p.heads = axes.heads();
  p.group = axes.group(args.q, "q");
  p.key_heads = p.heads / p.group;
  p.v = axes.operand(args.v, "v", p.heads, args.v.shape[-1]);
  p.q = axes.operand(args.q, "q", p.key_heads, args.q.shape[-1]);
  p.k = axes.operand(args.k, "k", p.key_heads, p.q.width);
  if (args.form == Form::chunked) require_tensor_core_type(args.v);
  describe_gates(args, axes, p);
  describe_states(args, p);
  const double scale = args.scale.value_or(1 / std::sqrt(p.k.width));
  require(std::abs(scale) <= std::numeric_limits<float>::max(), "scale is {}; it must be finite", scale);
  p.scale = static_cast<float>(scale);
  p.normalise = args.use_qk_l2norm_in_kernel;
  return p;
}

Problem describe(const Args& args, const Result& result) {
  Problem p = describe(args);
  require(!result.h || args.form == Form::chunked, "h is given; only the chunked form has it");
  p.o = TokenAxes(args.v).operand(result.o, "o", p.heads, p.v.width);
  p.final_state = states(args, result.final_state, "final_state", DType::f32, p.state_rows);
  p.chunk_states = states(args, result.h, "h", p.v.dtype, p.batch.slots());
  require_output(result.o, "o", args.v);
  require_output(result.final_state, "final_state", args.v);
  require_output(result.h, "h", args.v);
  return p;
}

Extents w_shape(const WuArgs& args) {
  Extents shape = args.v.shape;
  shape[-1] = args.k.shape[-1];
  return shape;
}

WuProblem describe(const WuArgs& args) {
  const TokenAxes axes(args.v);
  for (const auto& [name, member] : kWuTensors) {
    require(args.*member || member == &WuArgs::cu_seqlens, "{} is missing", name);
    require_device(args.*member, name, args.v.device, "v");
  }
  require_tensor_core_type(args.v);
  WuProblem p;
  p.batch = axes.batch(args.cu_seqlens);
  p.heads = axes.heads();
  p.group = axes.group(args.k, "k");
  p.v = axes.operand(args.v, "v", p.heads, args.v.shape[-1]);
  p.k = axes.operand(args.k, "k", p.heads / p.group, args.k.shape[-1]);
  p.inverse = axes.operand(args.A, "A", p.heads, kChunk);
  p.beta = axes.numbers(args.beta, "beta");
  p.g_cumsum = axes.numbers(args.g_cumsum, "g_cumsum");
  return p;
}

WuProblem describe(const WuArgs& args, const WuResult& result) {
  WuProblem p = describe(args);
  const TokenAxes axes(args.v);
  p.w = axes.operand(result.w, "w", p.heads, p.k.width);
  p.u = axes.operand(result.u, "u", p.heads, p.v.width);
  require_output(result.w, "w", args.v);
  require_output(result.u, "u", args.v);
  return p;
}

}  // namespace lockstep::gated_delta
