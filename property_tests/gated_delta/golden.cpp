// The gated delta calls that `golden record` records. Between them they reach every kernel.
#include "tools/io/golden.h"

#include "property_tests/gated_delta/recipe.h"
#include "tools/io/gated_delta/case.h"

namespace lockstep::props {
namespace {

using gated_delta::Form;

io::Cases golden_cases() {
  io::Cases cases;
  const auto add = [&](const std::string& name, const DeltaRecipe& recipe, bool with_h = false) {
    cases["gated-delta-" + name] = io::gated_delta_case(make_args(recipe, Rng(cases.size())), with_h);
  };
  add("recurrent-decode", {.gate_type = DType::bf16,
                           .group = 2,
                           .dk = 128,
                           .dv = 8,
                           .lengths = {1, 1},
                           .packed = false,
                           .gates = Gates::raw,
                           .betas = Gates::raw,
                           .states = States::pool});
  add("recurrent-vector-gates", {.type = DType::f16,
                                 .dk = 40,
                                 .dv = 24,
                                 .lengths = {11, 0, 2},
                                 .normalise = false,
                                 .beta_by_column = true,
                                 .gk = true,
                                 .gv = true,
                                 .state_v_first = true});
  add("recurrent-fp32",
      {.type = DType::f32, .dk = 256, .dv = 8, .lengths = {9}, .resets = true, .states = States::none});
  add("chunked-bf16", {.form = Form::chunked,
                       .group = 2,
                       .dk = 128,
                       .dv = 16,
                       .lengths = {133},
                       .likeness = 0.5F,
                       .gate_size = 0.02F,
                       .states = States::none});
  add("chunked-fp16-pool",
      {.form = Form::chunked,
       .type = DType::f16,
       .dk = 24,
       .dv = 72,
       .lengths = {70, 0, 5},
       .gates = Gates::raw,
       .betas = Gates::raw,
       .states = States::pool,
       .state_v_first = true},
      true);
  add("chunked-wide-keys", {.form = Form::chunked,
                            .dk = 200,
                            .dv = 8,
                            .lengths = {67},
                            .normalise = false,
                            .resets = true,
                            .scale = 0.3});
  cases["gated-delta-w-u"] =
      io::gated_delta_case(make_w_u_args({.dk = 72, .dv = 16, .lengths = {66, 3}}, Rng(0)));
  return cases;
}

const Registered<io::GoldenSource> entry{{"gated-delta", golden_cases}};

}  // namespace
}  // namespace lockstep::props
