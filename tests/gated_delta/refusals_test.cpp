// Bad input gets a clear error, and leaves the pool and the output as they were.
#include <cmath>
#include <map>

#include "backend/device.h"
#include "tests/gated_delta/support.h"

namespace lockstep::test {
namespace {

using Spoiler = std::function<void(Args&)>;

/// Three sequences over a pool of five. Past 1,024 gates the recurrent form has a check kernel.
Args pooled_call(Form form, int last_length) {
  return random_call(
      {.form = form, .group = 4, .lengths = {2, 3, last_length}, .states = props::States::pool});
}

const std::map<std::string, Spoiler> kBadValues{
    {"g is 0.25 at token 5",
     [](Args& a) {
       a.g.as<float>()[5 * 4 + 3] = 0.25F;
       a.g.as<float>()[6 * 4] = 7;
     }},
    {"g is nan at token 0", [](Args& a) { a.g.as<float>()[1] = NAN; }},
    {"initial_state_indices[2] is 5;", [](Args& a) { a.initial_state_indices = indices({0, 1, 5}); }},
    {"initial_state_indices[0] is -2;", [](Args& a) { a.initial_state_indices = indices({-2, 1, 2}); }},
    {"initial_state_indices[1] is 2147483647 or beyond",
     [](Args& a) { a.initial_state_indices = indices({0, (1LL << 32) + 1, 2}); }},
    {"initial_state_indices[2] is 3, as an earlier",
     [](Args& a) { a.initial_state_indices = indices({3, 1, 3}); }},
    {"cu_seqlens[0] is 1", [](Args& a) { a.cu_seqlens = indices({1, 2, 5, 6}); }},
    {"cu_seqlens[2] is -900", [](Args& a) { a.cu_seqlens = indices({0, 2, -900, 6}); }},
    {"cu_seqlens[3] is 100000", [](Args& a) { a.cu_seqlens = indices({0, 2, 5, 100000}); }},
};

const std::map<std::string, Spoiler> kBadShapes{
    {"q is missing", [](Args& a) { a.q = {}; }},
    {"k has shape [1, 7, 1, 16]; it must be [1, 8, 1, 16]", [](Args& a) { a.k = a.k.slice(1, 0, 7); }},
    {"k has type float16", [](Args& a) { a.k.dtype = DType::f16; }},
    {"v has head size 12", [](Args& a) { a.v = a.v.slice(3, 0, 12); }},
    {"v has 4 heads, which is not a positive multiple of q's 3",
     [](Args& a) { a.q = Tensor::zeros(DType::bf16, {1, 8, 3, 16}); }},
    {"g has shape [1, 4, 8]", [](Args& a) { a.g = a.g.transpose(1, 2); }},
    {"beta has type int32", [](Args& a) { a.beta.dtype = DType::i32; }},
    {"initial_state has shape [5, 2, 16, 16]",
     [](Args& a) { a.initial_state = a.initial_state.slice(1, 0, 2); }},
    {"initial_state has type bfloat16", [](Args& a) { a.initial_state.dtype = DType::bf16; }},
    {"it must be [3, 4, 16, 16]", [](Args& a) { a.initial_state_indices = {}; }},
    {"initial_state_indices has shape [2]", [](Args& a) { a.initial_state_indices = indices({0, 1}); }},
    {"the pool, initial_state, is missing", [](Args& a) { a.initial_state = {}; }},
    {"A_log is missing", [](Args& a) { a.use_gate_in_kernel = true; }},
    {"it needs use_beta_sigmoid_in_kernel", [](Args& a) { a.allow_neg_eigval = true; }},
    {"scale is inf", [](Args& a) { a.scale = INFINITY; }},
};

void check_untouched(const Args& host, const Result& result) {
  CHECK(same_bits(to_device(Device::cpu, result.final_state), host.initial_state));
  CHECK(same_bits(to_device(Device::cpu, result.o), Tensor::zeros(host.v.dtype, host.v.shape)));
}

DEVICE_TEST_CASE("gated delta: a bad value is refused and nothing is written", "[gated-delta]") {
  const Form form = GENERATE(Form::recurrent, Form::chunked);
  const int last_length = GENERATE(3, 300);
  for (const auto& [message, spoil] : kBadValues) {
    Args host = pooled_call(form, last_length);
    spoil(host);
    const Args args = copy_to(device, host);
    const Result result = allocate_result(args);
    Launch launch{zeros_on(device, DType::u8, {workspace_bytes(args)})};
    check_refused([&] { run(args, result, launch); }, message);
    check_untouched(host, result);
    if (device == Device::cpu) continue;

    launch.reporting = Reporting::deferred;
    run(args, result, launch);
    check_refused(check_deferred, message);
    check_untouched(host, result);
    CHECK_NOTHROW(check_deferred());
  }
}

DEVICE_TEST_CASE("gated delta: a positive vector gate is refused", "[gated-delta]") {
  const Args args = random_call({.lengths = {2, 2}, .packed = false, .gk = true, .gv = true});
  args.gv.as<float>()[3 * 16 + 15] = 2;
  check_refused([&] { run_on(device, args); }, "gv is 2 at token 3");
  args.gk.as<float>()[16 + 9] = 0.5F;
  check_refused([&] { run_on(device, args); }, "gk is 0.5 at token 1");
}

DEVICE_TEST_CASE("gated delta: recompute_w_u_fwd refuses bad lengths and shapes", "[gated-delta]") {
  WuArgs args = props::make_w_u_args({.lengths = {4, 4}}, props::Rng(1));
  args.cu_seqlens = indices({0, 9, 8});
  check_refused([&] { recompute_w_u_on(device, args); }, "cu_seqlens[1] is 9");
  args.A = args.A.slice(3, 0, 32);
  check_refused([&] { recompute_w_u_on(device, args); }, "it must be [1, 8, 1, 64]");
}

TEST_CASE("gated delta: a wrong shape or type is refused", "[gated-delta]") {
  const Form form = GENERATE(Form::recurrent, Form::chunked);
  for (const auto& [message, spoil] : kBadShapes) {
    Args args = pooled_call(form, 3);
    const Result result = allocate_result(args);
    spoil(args);
    check_refused([&] { run(args, result); }, message);
    check_untouched(pooled_call(form, 3), result);
  }
}

TEST_CASE("gated delta: the chunked form refuses what only the recurrent form has", "[gated-delta]") {
  const auto check_recipe = [](const props::DeltaRecipe& recipe, const char* message) {
    check_refused([&] { describe(random_call(recipe)); }, message);
  };
  check_recipe({.form = Form::chunked, .type = DType::f32, .lengths = {1}}, "v has type float32");
  check_recipe({.form = Form::chunked, .lengths = {1}, .gk = true}, "gk is given");
  check_recipe({.form = Form::chunked, .lengths = {1}, .beta_by_column = true},
               "beta has shape [1, 1, 1, 16]");
}

}  // namespace
}  // namespace lockstep::test
