// Random gated delta calls: a recipe says what a call is like, and a seed fills in the values.
#pragma once

#include "metadata/gated_delta/args.h"
#include "property_tests/trial.h"

namespace lockstep::props {

enum class Gates : uint8_t { given, absent, raw };
enum class States : uint8_t { none, own, pool };

struct DeltaRecipe {
  gated_delta::Form form = gated_delta::Form::recurrent;
  DType type = DType::bf16, gate_type = DType::f32, index_type = DType::i32;
  int key_heads = 1, group = 1, dk = 16, dv = 16;
  std::vector<int> lengths;
  bool packed = true;  ///< If not, the lengths are equal and the batch is an axis.
  int padding = 0;     ///< Tokens of NaN after the last packed sequence.

  bool normalise = true;
  float likeness = 0;    ///< The size of a part that all keys share, relative to their own.
  float value_size = 1;  ///< Of v and the states.
  Gates gates = Gates::given;
  float gate_size = 0.1F;
  bool resets = false;  ///< Some gates are minus infinity.
  Gates betas = Gates::given;
  bool allow_neg_eigval = false;
  bool beta_by_column = false, gk = false, gv = false;  ///< Recurrent form only.

  States states = States::own;
  bool stateless_first = false;  ///< The first sequence has no row of the pool.
  bool state_v_first = false;
  std::optional<double> scale;
};

/// Any valid call of this form, small enough for the CPU. It tags the trial with its variants.
DeltaRecipe draw_recipe(Trial& trial, gated_delta::Form form);

/// Host arguments.
gated_delta::Args make_args(const DeltaRecipe& recipe, Rng rng);

/// Host arguments of recompute_w_u_fwd, with the recipe's types and shapes.
gated_delta::WuArgs make_w_u_args(const DeltaRecipe& recipe, Rng rng);

/// Tokens [begin, end) of one sequence of a host call, as a call of their own that starts from `state`.
gated_delta::Args part_of(const gated_delta::Args& whole, int sequence, int begin, int end,
                          const Tensor& state);

/// The same tokens of a tensor that is shaped like one of the call's token tensors.
Tensor tokens_of(const Tensor& tensor, const gated_delta::Span& span, int begin, int end);

}  // namespace lockstep::props
