// The gated delta rule's properties, for each of its two forms.
#include <cmath>

#include "backend/gated_delta/gated_delta.h"
#include "property_tests/gated_delta/recipe.h"
#include "property_tests/same_bits.h"
#include "reference/gated_delta/reference.h"
#include "reference/oracle.h"
#include "tools/io/gated_delta/case.h"

namespace lockstep::props {
namespace {

using namespace gated_delta;

template <class AnyArgs>
AnyArgs saved_on_failure(Trial& trial, const AnyArgs& args) {
  trial.on_failure(
      [args](const std::string& path) { io::write_safetensors(path, io::gated_delta_case(args)); });
  return args;
}

Args call_from(Trial& trial, const DeltaRecipe& recipe) {
  return saved_on_failure(trial, make_args(recipe, trial.rng("values")));
}

/// Sometimes small enough to be subnormal, which bits must survive though accuracy does not.
DeltaRecipe draw_any_size(Trial& trial, Form form) {
  DeltaRecipe recipe = draw_recipe(trial, form);
  const bool half = recipe.type == DType::f16;
  recipe.value_size =
      trial.pick("value size", {1.0F, 1.0F, 1.0F, half ? 1e-5F : 1e-38F, half ? 30.0F : 1e20F});
  return recipe;
}

template <Form kForm>
void near_float64(Trial& trial) {
  const DeltaRecipe recipe = draw_recipe(trial, kForm);
  const Args args = call_from(trial, recipe);
  const Result actual = run_on(trial.device(), args);
  const Result exact = gated_delta::reference::oracle(args);
  const double rounding = recipe.type == DType::bf16 ? 0x1p-8 : (recipe.type == DType::f16 ? 0x1p-11 : 0);
  // Keys that are alike make the chunked form's sums cancel, above all when beta is near 2.
  const double chunked_bound = (recipe.likeness > 0 ? 8 : 3) * (recipe.allow_neg_eigval ? 4 : 1) * rounding;
  // A few tokens' results may be tiny by chance, through cancellation or a weak write. Their error is not.
  const double least_state = 0.25 / std::sqrt(recipe.dk);
  const double least_o = least_state * std::abs(describe(args).scale);
  const double o_error = lockstep::reference::relative_rms_error(actual.o, exact.o, least_o);
  const double state_error =
      lockstep::reference::relative_rms_error(actual.final_state, exact.final_state, least_state);
  expect(o_error <= (kForm == Form::chunked ? chunked_bound : rounding + 1e-4), "o is off by {}", o_error);
  expect(state_error <= (kForm == Form::chunked ? chunked_bound : 1e-5), "the state is off by {}",
         state_error);
}

template <Form kForm>
void gpu_equals_cpu(Trial& trial) {
  const Args args = call_from(trial, draw_any_size(trial, kForm));
  const bool with_h = kForm == Form::chunked && trial.one_in("h", 3);
  const Result gpu = run_on(Device::cuda, args, with_h);
  const Result cpu = run_on(Device::cpu, args, with_h);
  expect_same_bits("o", gpu.o, cpu.o);
  expect_same_bits("final_state", gpu.final_state, cpu.final_state);
  if (with_h) expect_same_bits("h", gpu.h, cpu.h);
}

void w_u_gpu_equals_cpu(Trial& trial) {
  const WuArgs args =
      saved_on_failure(trial, make_w_u_args(draw_any_size(trial, Form::chunked), trial.rng("values")));
  const WuResult gpu = recompute_w_u_on(Device::cuda, args);
  const WuResult cpu = recompute_w_u_on(Device::cpu, args);
  expect_same_bits("w", gpu.w, cpu.w);
  expect_same_bits("u", gpu.u, cpu.u);
}

/// One sequence of a batch, against the same tokens alone in several calls.
template <Form kForm>
void alone_and_cut(Trial& trial) {
  const Args args = call_from(trial, draw_any_size(trial, kForm));
  const Result whole = run_on(trial.device(), args);
  const Problem p = describe(args);
  const int n = trial.between("sequence", 0, p.batch.sequences - 1);
  const Span span = p.batch.sequence(n);
  const int row = p.state_row(n);
  Tensor state = args.initial_state && row != kNoState ? args.initial_state.slice(0, row, row + 1) : Tensor{};
  int begin = 0;
  do {
    const int step =
        kForm == Form::chunked ? kChunk * trial.between("step", 1, 3) : trial.between("step", 1, 12);
    const int end = std::min(span.length, begin + step);
    const Result part = run_on(trial.device(), part_of(args, n, begin, end, state));
    expect_same_bits(fmt::format("o of tokens {} to {}", begin, end), part.o,
                     tokens_of(whole.o, span, begin, end));
    state = part.final_state;
    begin = end;
  } while (begin < span.length);
  if (row != kNoState) expect_same_bits("final_state", state, whole.final_state.slice(0, row, row + 1));
}

constexpr const char* kNear = "The output and the state are near those of the recurrence in float64";
constexpr const char* kEqual = "The GPU gives the bits of the CPU";

const Registered<Property> entries[] = {
    Registered<Property>{{.name = "gated-delta/recurrent-accuracy",
                          .claim = kNear,
                          .body = near_float64<Form::recurrent>,
                          .cost = 5}},
    Registered<Property>{{.name = "gated-delta/chunked-accuracy",
                          .claim = kNear,
                          .body = near_float64<Form::chunked>,
                          .cost = 10}},
    Registered<Property>{
        {.name = "gated-delta/recurrent-cuts",
         .claim = "A sequence's bits do not depend on the batch, or on how it is cut into calls",
         .body = alone_and_cut<Form::recurrent>,
         .cost = 5}},
    Registered<Property>{
        {.name = "gated-delta/chunked-cuts",
         .claim = "A sequence's bits do not depend on the batch, or on cuts at multiples of 64",
         .body = alone_and_cut<Form::chunked>,
         .cost = 10}},
    Registered<Property>{{.name = "gated-delta/recurrent-gpu",
                          .claim = kEqual,
                          .body = gpu_equals_cpu<Form::recurrent>,
                          .needs_gpu = true}},
    Registered<Property>{{.name = "gated-delta/chunked-gpu",
                          .claim = kEqual,
                          .body = gpu_equals_cpu<Form::chunked>,
                          .needs_gpu = true}},
    Registered<Property>{{.name = "gated-delta/w-u-gpu",
                          .claim = kEqual,
                          .body = w_u_gpu_equals_cpu,
                          .needs_gpu = true,
                          .cost = 4}},
};

}  // namespace
}  // namespace lockstep::props
