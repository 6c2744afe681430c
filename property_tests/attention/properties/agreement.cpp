// Implementations that must give the same bits for the same call.
#include <omp.h>

#include "property_tests/attention/draw/draw.h"
#include "property_tests/attention/execute.h"
#include "property_tests/same_bits.h"
#include "reference/attention.h"
#include "tools/io/attention/case.h"

namespace lockstep::props {
namespace {

Call draw_call(Trial& trial, int64_t work, const Variants& left_out = {}) {
  Variants allowed(attention_variants().begin(), attention_variants().end());
  for (const std::string& variant : left_out) allowed.erase(variant);
  Call call = make_call(draw_scenario(trial, allowed, work));
  trial.note(to_string(call.scenario));
  save_on_failure(trial, call);
  return call;
}

void expect_same(const Call& call, const Outputs& actual, const Outputs& expected) {
  std::string message;
  for (const auto& [name, member] :
       {std::pair("out", &AttentionResult::out), std::pair("lse", &AttentionResult::lse)}) {
    if (!(actual.result.*member)) continue;
    if (const auto difference = io::compare_bits(name, actual.result.*member, expected.result.*member)) {
      message += fmt::format("{}{}: {}", message.empty() ? "" : "\n", name,
                             to_string(*difference, io::attention_locator(call.args, name)));
    }
  }
  expect(message.empty(), "{}", message);
  expect_same_bits("a write fell outside out and lse", actual.memory, expected.memory);
}

void gpu_equals_cpu(Trial& trial) {
  const Call call = draw_call(trial, trial.one_in("large", 32) ? 600'000'000 : 40'000'000);
  for (const std::string& variant : call.scenario.variants) trial.tag(variant);
  const Outputs on_gpu = execute(call, Device::cuda);
  save_on_failure(trial, call, on_gpu.result);
  expect_same(call, on_gpu, execute(call, Device::cpu));
}

void vector_equals_scalar(Trial& trial) {
  const Call call = draw_call(trial, 1'000'000, {"many"});
  const Outputs scalar = blank_outputs(call);
  reference::attend_scalar(describe(call.args, scalar.result));
  expect_same(call, execute(call, Device::cpu), scalar);
}

void graph_equals_eager(Trial& trial) {
  const Call call = draw_call(trial, 10'000'000);
  Scenario reordered = call.scenario;
  std::ranges::reverse(reordered.requests);
  const Outputs replayed = replay_after(make_call(reordered), call);
  expect_same(call, replayed, execute(call, Device::cuda));
}

Outputs on_threads(const Call& call, int threads) {
  const int usual = omp_get_max_threads();
  omp_set_num_threads(threads);
  Outputs outputs = execute(call, Device::cpu);
  omp_set_num_threads(usual);
  return outputs;
}

void threads_agree(Trial& trial) {
  const Call call = draw_call(trial, 20'000'000);
  expect_same(call, on_threads(call, trial.pick("threads", {2, 3, 8})), on_threads(call, 1));
}

const Registered<Property> gpu_entry{{.name = "attention/gpu-equals-cpu",
                                      .claim = "The kernels give the reference's bits",
                                      .body = gpu_equals_cpu,
                                      .needs_gpu = true,
                                      .variants = attention_variants(),
                                      .can_combine = can_combine}};
const Registered<Property> scalar_entry{{.name = "attention/vector-equals-scalar",
                                         .claim = "The vectorised reference gives the bits of the definition",
                                         .body = vector_equals_scalar,
                                         .cost = 8}};
const Registered<Property> graph_entry{
    {.name = "attention/graph-replay",
     .claim = "A graph replayed on new contents gives the bits of an eager call",
     .body = graph_equals_eager,
     .needs_gpu = true,
     .cost = 40,
     .exclusive = true}};
const Registered<Property> threads_entry{
    {.name = "attention/threads",
     .claim = "The reference gives the same bits on any number of threads",
     .body = threads_agree,
     .cost = 40,
     .exclusive = true}};

}  // namespace
}  // namespace lockstep::props
