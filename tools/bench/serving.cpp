// Times a step of the serving backend: its metadata, and one layer's store and attention.
#include "backend/serving/backend.h"
#include "property_tests/metadata/batches.h"
#include "tools/bench/suite.h"

namespace lockstep::bench {
namespace {

using props::serving::BatchMode;

constexpr int64_t kHeads = 32, kKvHeads = 8, kHeadSize = 128;

struct Step {
  const char* name;
  BatchMode mode;
  int queries;
  bool cascade = false;
};

constexpr auto kSteps = std::to_array<Step>({{"decode", {}, 1},
                                             {"verify of 8 nodes, one pass", {"TARGET_VERIFY"}, 8},
                                             {"verify of 8 nodes, cascade", {"TARGET_VERIFY"}, 8, true},
                                             {"draft of 4 branches, one pass", {"DECODE", true}, 4},
                                             {"draft of 4 branches, cascade", {"DECODE", true}, 4, true}});

/// Random values, repeated every few rows to save the time of making them.
Tensor random_rows(props::Rng& rng, int64_t rows, int64_t heads) {
  const Tensor sample = normal_tensor(rng, DType::bf16, {std::min<int64_t>(rows, 1024), heads, kHeadSize});
  const Tensor all = gpu::zeros(DType::bf16, {rows, heads, kHeadSize});
  const Tensor placed = gpu::upload(sample);
  for (int64_t row = 0; row < rows; row += sample.shape[0]) {
    const int64_t count = std::min(sample.shape[0], rows - row);
    gpu::copy(placed.slice(0, 0, count), all.slice(0, row, row + count));
  }
  return all;
}

std::vector<io::Cell> time_step(const Step& step, int requests, int length) {
  props::serving::Model model{.page_size = 64, .topk = 4, .steps = 3, .draft_tokens = 8};
  model.context = length + model.draft_room();
  props::Rng rng(1);
  const Fields host = make_batch(
      model, {step.mode, std::vector(requests, props::serving::RequestPlan{length})}, requests, rng);
  Fields batch = to_device(Device::cuda, host);
  batch["cascade"] = int64_t{step.cascade};
  batch["seq_lens_cpu"] = host.at("seq_lens");
  const int64_t slots = pool_slots(model, requests);
  std::vector<Layer> layers(copies_for(slots * kKvHeads * kHeadSize * 4));
  for (Layer& layer : layers)
    layer = {.k_cache = random_rows(rng, slots, kKvHeads), .v_cache = random_rows(rng, slots, kKvHeads)};
  const int64_t tokens = int64_t{requests} * step.queries;
  const LayerCall call{.q = random_rows(rng, tokens, kHeads),
                       .k = random_rows(rng, tokens, kKvHeads),
                       .v = random_rows(rng, tokens, kKvHeads),
                       .result = {random_rows(rng, tokens, kHeads)}};
  Backend backend(batch);
  const double prepare = host_microseconds([&] {
    backend.prepare(batch);
    gpu::synchronize();
  });
  backend.init_graph_state(step.mode.fields(), requests);
  backend.capture(step.mode.fields(), requests);
  const double replay =
      graph_microseconds(1, [&](int, gpu::Stream stream) { backend.replay(batch, stream); });
  backend.forward(layers[0], call);
  const double layer = graph_microseconds(static_cast<int>(layers.size()), [&](int i, gpu::Stream stream) {
    backend.forward(layers[i], call, stream);
  });
  backend.check();
  return {step.name, int64_t{requests}, int64_t{length}, prepare, replay, layer};
}

std::vector<io::Table> time_serving(Device /*device*/) {
  io::Table table{"serving", {"step", "requests", "tokens", "prepare_call_us", "replay_us", "layer_us"}};
  for (const Step& step : kSteps) {
    table.rows.push_back(time_step(step, 1, 8200));
    table.rows.push_back(time_step(step, 32, 4100));
  }
  return {table};
}

const Registered<Suite> entry{{"serving", "A step of the serving backend", Needs::gpu, time_serving}};

}  // namespace
}  // namespace lockstep::bench
