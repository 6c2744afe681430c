// Known values, and faults that gated delta kernels have had in practice.
#include <cmath>
#include <future>

#include "backend/device.h"
#include "reference/formats.h"
#include "reference/gated_delta/reference.h"
#include "tests/gated_delta/support.h"
#include "tests/support/files.h"
#include "tools/io/gated_delta/case.h"

namespace lockstep::test {
namespace {

/// [tokens, 1, 8], with the given first elements.
Tensor along_first_axis(const std::vector<float>& values) {
  const Tensor tensor = Tensor::zeros(DType::bf16, {std::ssize(values), 1, 8});
  for (int t = 0; t < std::ssize(values); ++t) store_float(DType::bf16, tensor.data, 8 * t, values[t]);
  return tensor;
}

Tensor by_token(const std::vector<float>& values) {
  return Tensor::of(DType::f32, values).reshape({std::ssize(values), 1});
}

float element(const Tensor& tensor, int64_t i) { return load_float(tensor.dtype, tensor.data, i); }

/// Runs one sequence in calls that end at `ends`, and checks each output against `whole`'s. Returns the
/// state.
Tensor run_in_parts(Device device, const Args& args, const std::vector<int>& ends, const Tensor& whole) {
  Tensor state;
  int begin = 0;
  for (const int end : ends) {
    const Result part = run_on(device, props::part_of(args, 0, begin, end, state));
    CHECK(same_bits(part.o, whole.slice(1, begin, end)));
    state = part.final_state;
    begin = end;
  }
  return state;
}

DEVICE_TEST_CASE("gated delta: two tokens worked out by hand", "[gated-delta]") {
  // S = 0.5 * 4 = 2. It decays to 1, and then moves a quarter of the way to 9.
  const Args args{.form = GENERATE(Form::recurrent, Form::chunked),
                  .q = along_first_axis({1, 4}),
                  .k = along_first_axis({1, 1}),
                  .v = along_first_axis({4, 9}),
                  .g = by_token({0, std::log(0.5F)}),
                  .beta = by_token({0.5F, 0.25F}),
                  .scale = 0.5};
  const Result result = run_on(device, args);
  CHECK(element(result.o, 0) == 1);
  CHECK(element(result.o, 8) == 6);
  CHECK(std::abs(element(result.final_state, 0) - 3) < 1e-6);
  CHECK(std::abs(gated_delta::reference::oracle(args).final_state.as<double>()[0] - 3) < 1e-6);
}

DEVICE_TEST_CASE("gated delta: no path rounds the gate", "[gated-delta]") {
  const Args args{.form = GENERATE(Form::recurrent, Form::chunked),
                  .q = along_first_axis({1}),
                  .k = along_first_axis({1}),
                  .v = along_first_axis({1}),
                  .beta = along_first_axis({0.5F}).reshape({1, 8}).slice(1, 0, 1),
                  .use_qk_l2norm_in_kernel = GENERATE(false, true),
                  .use_beta_sigmoid_in_kernel = true};
  // A detour through bf16 would give 0.62109375.
  CHECK(std::abs(element(run_on(device, args).final_state, 0) - 0.622459) < 1e-6);
}

DEVICE_TEST_CASE("gated delta: the state does not depend on the form of the call", "[gated-delta]") {
  const Form form = GENERATE(Form::recurrent, Form::chunked);
  const Args batch = random_call(
      {.form = form, .group = 2, .dk = 128, .dv = 32, .lengths = {3, 65, 70}, .states = props::States::none});
  const Args alone = props::part_of(batch, 1, 0, 65, {});
  const Result whole = run_on(device, alone);

  CHECK(same_bits(run_in_parts(device, alone, {64, 65}, whole.o), whole.final_state));
  if (form == Form::recurrent) {
    std::vector<int> every_token(65);
    for (int t = 0; t < 65; ++t) every_token[t] = t + 1;
    CHECK(same_bits(run_in_parts(device, alone, every_token, whole.o), whole.final_state));
  }
  check_same(
      run_on(device, props::part_of(alone, 0, 0, 65, Tensor::zeros(DType::f32, state_shape(alone, 1)))),
      whole);
  const Result together = run_on(device, batch);
  check_same({together.o.slice(1, 3, 68), together.final_state.slice(0, 1, 2)}, whole);

  Args other = alone;
  other.form = form == Form::chunked ? Form::recurrent : Form::chunked;
  CHECK_FALSE(same_bits(run_on(device, other).final_state, whole.final_state));
}

DEVICE_TEST_CASE("gated delta: an empty sequence keeps its state and shifts no other", "[gated-delta]") {
  const Args args = random_call({.form = GENERATE(Form::recurrent, Form::chunked), .lengths = {2, 0, 3}});
  const Result result = run_on(device, args, args.form == Form::chunked);
  const Tensor last_state = args.initial_state.slice(0, 2, 3);
  check_same({result.o.slice(1, 2, 5), result.final_state.slice(0, 2, 3)},
             run_on(device, props::part_of(args, 2, 0, 3, last_state)));
  CHECK(same_bits(result.final_state.slice(0, 1, 2), args.initial_state.slice(0, 1, 2)));
  if (!result.h) return;
  REQUIRE(result.h.shape[0] == 2);
  CHECK(element(result.h.slice(0, 1, 2), 5) == round_to(DType::bf16, element(last_state, 5)));
}

DEVICE_TEST_CASE("gated delta: a batch may have no sequences", "[gated-delta]") {
  const props::DeltaRecipe recipe{.form = GENERATE(Form::recurrent, Form::chunked), .padding = 70};
  const Result result = run_on(device, random_call(recipe));
  const Tensor unwritten = Tensor::zeros(DType::bf16, {1, 70, 1, 16});
  CHECK(same_bits(result.o, unwritten));
  CHECK(result.final_state.shape[0] == 0);
  CHECK(same_bits(recompute_w_u_on(device, props::make_w_u_args(recipe, props::Rng(1))).u, unwritten));
}

DEVICE_TEST_CASE("gated delta: cu_seqlens may change in place", "[gated-delta]") {
  Args host = random_call(
      {.form = GENERATE(Form::recurrent, Form::chunked), .index_type = DType::i64, .lengths = {70, 5}});
  const Args args = copy_to(device, host);
  const Result result = allocate_result(args);
  const Tensor workspace = zeros_on(device, DType::u8, {workspace_bytes(args)});
  std::function<void()> call = [&] { run(args, result); };
  if (device == Device::cuda) {
    call = [graph = gpu::Graph([&](gpu::Stream stream) { run(args, result, {workspace, stream}); })] {
      graph.replay();
    };
  }
  for (const int middle : {70, 3, 75}) {
    host.cu_seqlens.as<int64_t>()[1] = middle;
    if (device == Device::cuda) gpu::copy(host.cu_seqlens, args.cu_seqlens);
    call();
    check_same({to_device(Device::cpu, result.o), to_device(Device::cpu, result.final_state)},
               run_on(Device::cpu, host));
  }
}

DEVICE_TEST_CASE("gated delta: NaN stays within its sequence", "[gated-delta]") {
  const Args args = random_call({.form = GENERATE(Form::recurrent, Form::chunked), .lengths = {5, 5}});
  const Result clean = run_on(device, args);
  for (const Tensor& tensor : {args.q, args.k, args.v}) store_float(tensor.dtype, tensor.data, 5 * 16, NAN);
  const Result poisoned = run_on(device, args);
  check_same({poisoned.o.slice(1, 0, 5), poisoned.final_state.slice(0, 0, 1)},
             {clean.o.slice(1, 0, 5), clean.final_state.slice(0, 0, 1)});
  CHECK(std::isnan(element(poisoned.o, 5 * 16)));
}

TEST_CASE("gated delta: calls that fill the GPU give the CPU's bits", "[gated-delta][gpu]") {
  const props::DeltaRecipe recipe =
      GENERATE(props::DeltaRecipe{.form = Form::chunked,
                                  .key_heads = 16,
                                  .group = 2,
                                  .dk = 128,
                                  .dv = 128,
                                  .lengths = {1030, 64, 300},
                                  .gate_size = 0.01F},
               props::DeltaRecipe{.form = Form::chunked,
                                  .type = DType::f16,
                                  .key_heads = 8,
                                  .group = 6,
                                  .dk = 64,
                                  .dv = 136,
                                  .lengths = {500, 1}},
               props::DeltaRecipe{.form = Form::chunked, .dk = 256, .dv = 128, .lengths = {2000}},
               props::DeltaRecipe{.key_heads = 16,
                                  .group = 2,
                                  .dk = 128,
                                  .dv = 128,
                                  .lengths = std::vector(32, 1),
                                  .states = props::States::pool},
               props::DeltaRecipe{.key_heads = 4,
                                  .group = 2,
                                  .dk = 96,
                                  .dv = 192,
                                  .lengths = std::vector(40, 11),
                                  .gk = true,
                                  .state_v_first = true});
  const Args args = random_call(recipe);
  check_same(run_on(Device::cuda, args), run_on(Device::cpu, args));
}

TEST_CASE("gated delta: calls that follow closely see each other's states", "[gated-delta][gpu]") {
  const props::DeltaRecipe recipe{.key_heads = 4,
                                  .group = 2,
                                  .dk = 128,
                                  .dv = 128,
                                  .lengths = std::vector(GENERATE(2, 40), 1),
                                  .gate_size = 0.003F,
                                  .states = props::States::pool};
  const auto run_steps = [](Args args, const Result& result, const Launch& launch) {
    for (int step = 0; step < 12; ++step) {
      args.form = step % 4 == 3 ? Form::chunked : Form::recurrent;
      run(args, result, launch);
    }
  };
  Args host = random_call(recipe);
  host.form = Form::chunked;
  const Args args = copy_to(Device::cuda, host);
  const Result result = allocate_result(args);
  const Tensor workspace = gpu::zeros(DType::u8, {workspace_bytes(args)});
  gpu::Graph([&](gpu::Stream stream) { run_steps(args, result, {workspace, stream}); }).replay();
  const Result expected = allocate_result(host);
  run_steps(host, expected, {});
  check_same({gpu::download(result.o), gpu::download(result.final_state)}, expected);
}

TEST_CASE("gated delta: threads may launch one kernel with different shared memory", "[gated-delta][gpu]") {
  const auto repeat = [](int dk) {
    const Args args = copy_to(Device::cuda, random_call({.form = Form::chunked, .dk = dk, .lengths = {1}}));
    const Result result = allocate_result(args);
    const Launch launch{gpu::zeros(DType::u8, {workspace_bytes(args)}), nullptr, Reporting::deferred};
    for (int i = 0; i < 2000; ++i) run(args, result, launch);
    gpu::synchronize();
  };
  auto smaller = std::async(std::launch::async, repeat, 192);
  CHECK_NOTHROW(repeat(256));
  CHECK_NOTHROW(smaller.get());
}

DEVICE_TEST_CASE("gated delta: the command runs a case and places a difference", "[gated-delta]") {
  const Args args = random_call({.form = GENERATE(Form::recurrent, Form::chunked),
                                 .lengths = {3, 70},
                                 .gates = props::Gates::raw,
                                 .states = props::States::pool,
                                 .scale = 0.1});
  const TempDir dir;
  io::write_safetensors(dir / "case", io::gated_delta_case(args));
  REQUIRE(run_lockstep({"run", dir / "case", "-o", dir / "out", "--device", name_of(device)}).status == 0);
  const io::Tensors outputs = io::read_safetensors(dir / "out").tensors;
  const Result expected = run_on(Device::cpu, args);
  check_same({outputs.at("o"), outputs.at("final_state")}, expected);

  CHECK(run_lockstep({"diff", dir / "case", dir / "out"}).status == 0);

  expected.o.as<uint16_t>()[4 * 16 + 7] ^= 1;
  io::write_safetensors(dir / "other", {{{"o", expected.o}}, io::gated_delta_case(args).metadata});
  const Run diff = run_lockstep({"diff", dir / "case", dir / "other"});
  CHECK(diff.status == 1);
  check_contains(diff.out, "sequence 1, token 1, head 0, column 7");
}

}  // namespace
}  // namespace lockstep::test
