// The arguments of a gated delta call. Names follow flash-linear-attention, and SGLang for the state pool.
#pragma once

#include <array>
#include <optional>

#include "metadata/gated_delta/problem.h"
#include "metadata/tensor.h"

namespace lockstep::gated_delta {

enum class Form : uint8_t { recurrent, chunked };

const char* name_of(Form form);

/// T stands for the axes [batch, tokens], or for [tokens] alone. Every tensor may be strided, except along
/// the axis of a head's vector. Gates are fp32, bf16 or fp16; indices are int32 or int64.
struct Args {
  Form form = Form::recurrent;
  Tensor q, k;  ///< [T, key heads, Dk]: bf16 or fp16, or fp32 in the recurrent form.
  Tensor v;     ///< [T, heads, Dv], of q's type.
  Tensor g;     ///< [T, heads]: the logarithm of the decay, at most 0. Default 0.
  Tensor beta;  ///< [T, heads], or in the recurrent form [T, heads, Dv]. Default 1.
  /// Recurrent form: further log decays for the state's rows, [T, heads, Dk], and columns, [T, heads, Dv].
  Tensor gk, gv;
  Tensor A_log, dt_bias;  ///< [heads], with use_gate_in_kernel.
  /// [sequences + 1] over a batch of 1. Tokens past its last entry are not computed.
  Tensor cu_seqlens;
  Tensor initial_state;  ///< fp32 [rows, heads, Dk, Dv]. Default zeros.
  /// [sequences]: each sequence's row of initial_state and final_state, or kNoState. Default: its number.
  Tensor initial_state_indices;

  std::optional<double> scale;  ///< Default 1 / sqrt(Dk).
  bool use_qk_l2norm_in_kernel = false;
  bool use_gate_in_kernel = false;          ///< The log decay is -exp(A_log) * softplus(g + dt_bias).
  bool use_beta_sigmoid_in_kernel = false;  ///< The strength is sigmoid(beta),
  bool allow_neg_eigval = false;            ///< or twice that.
  bool state_v_first = false;               ///< States are [.., Dv, Dk].
};

struct Result {
  Tensor o;  ///< Shaped like v.
  /// fp32, with initial_state's rows. It may be initial_state itself, or absent.
  Tensor final_state;
  /// Chunked form, optional: the state on entry to each chunk, of q's type. It has a row for each of
  /// Batch::slots(), of which the chunks fill the first.
  Tensor h;
};

template <class Holder, class T>
struct Field {
  const char* name;
  T Holder::* member;
};

/// Every tensor argument and every flag, for code that treats them alike.
inline constexpr auto kTensors = std::to_array<Field<Args, Tensor>>({
    {"q", &Args::q},
    {"k", &Args::k},
    {"v", &Args::v},
    {"g", &Args::g},
    {"beta", &Args::beta},
    {"gk", &Args::gk},
    {"gv", &Args::gv},
    {"A_log", &Args::A_log},
    {"dt_bias", &Args::dt_bias},
    {"cu_seqlens", &Args::cu_seqlens},
    {"initial_state", &Args::initial_state},
    {"initial_state_indices", &Args::initial_state_indices},
});
inline constexpr auto kFlags = std::to_array<Field<Args, bool>>({
    {"use_qk_l2norm_in_kernel", &Args::use_qk_l2norm_in_kernel},
    {"use_gate_in_kernel", &Args::use_gate_in_kernel},
    {"use_beta_sigmoid_in_kernel", &Args::use_beta_sigmoid_in_kernel},
    {"allow_neg_eigval", &Args::allow_neg_eigval},
    {"state_v_first", &Args::state_v_first},
});

/// Checks types, shapes and scalars, and resolves the defaults. It reads no tensor's contents.
Problem describe(const Args& args);

/// Likewise, and checks `result` and binds it as the problem's output.
Problem describe(const Args& args, const Result& result);

/// Whether the last axis is contiguous and, on the GPU, starts at multiples of 16 bytes.
bool has_usable_vectors(const Tensor& tensor);

/// The shape of `rows` states, for arguments that `describe` accepts.
Extents state_shape(const Args& args, int64_t rows);

/// The arguments of recompute_w_u_fwd.
struct WuArgs {
  Tensor k, v;      ///< bf16 or fp16.
  Tensor beta;      ///< [T, heads].
  Tensor g_cumsum;  ///< [T, heads]: the sum of g from the chunk's first token.
  Tensor A;         ///< [T, heads, 64], of k's type: each token's row of its chunk's inverse.
  Tensor cu_seqlens;
};

struct WuResult {
  Tensor w, u;  ///< [T, heads, Dk] and [T, heads, Dv], of k's type.
};

inline constexpr auto kWuTensors = std::to_array<Field<WuArgs, Tensor>>({
    {"k", &WuArgs::k},
    {"v", &WuArgs::v},
    {"beta", &WuArgs::beta},
    {"g_cumsum", &WuArgs::g_cumsum},
    {"A", &WuArgs::A},
    {"cu_seqlens", &WuArgs::cu_seqlens},
});

WuProblem describe(const WuArgs& args);
WuProblem describe(const WuArgs& args, const WuResult& result);

/// The shape of w, for arguments that `describe` accepts.
Extents w_shape(const WuArgs& args);

}  // namespace lockstep::gated_delta
