// One layer of one batch through the backend, against the float64 oracle on the ground truth's keys.
#include <cmath>

#include "property_tests/same_bits.h"
#include "property_tests/serving/layers.h"
#include "reference/formats.h"
#include "reference/oracle.h"
#include "tools/io/serving/kinds.h"

namespace lockstep::props::serving {
namespace {

using audit::LayerType;

struct Scene {
  Model model;
  BatchMode mode;
  LayerPlan plan;
  Fields batch;
  int slots = 0;
  int graph_size = 0;  ///< 0: eager.
  int64_t step = 0;
  Layer layer;   ///< Its caches hold the old tokens that some query sees, and NaN elsewhere.
  Tensor fused;  ///< The new tokens.

  [[nodiscard]] audit::GroundTruth truth() const {
    Fields one_step = batch;
    one_step["speculative_step_id"] = step;
    return audit::GroundTruth(one_step);
  }

  [[nodiscard]] audit::Slots visible(const audit::GroundTruth& truth, audit::QueryId query) const {
    audit::Slots slots = truth.visible(query, plan.type);
    if (!plan.encoder_only) return slots;
    const int64_t next = std::ssize(truth.history(query));
    const int64_t length = truth.length(query.request);
    const int64_t end = plan.type == LayerType::window ? std::min(length, next + model.window) : length;
    std::ranges::copy(truth.in_pool(truth.tokens(query.request, next, end), plan.type),
                      std::back_inserter(slots));
    return slots;
  }
};

void store_at(const Scene& s, const Layer& layer, const audit::Slots& slots, const Tensor& fused) {
  const LayerCall call = s.plan.call(fused.slice(0, 0, std::ssize(slots)), {});
  const int64_t split = s.plan.latent;
  store_kv(split > 0 ? mla_store(index_tensor(slots), call.k.slice(-1, 0, split),
                                 call.k.slice(-1, split, s.plan.width), layer.k_cache)
                     : StoreArgs{index_tensor(slots), call.k, call.v, layer.k_cache, layer.v_cache,
                                 layer.k_scale, layer.v_scale});
}

audit::Slots new_slots(const Scene& s, const audit::GroundTruth& truth) {
  audit::Slots slots;
  if (s.plan.type == LayerType::cross || s.mode.is("IDLE")) return slots;
  for (const audit::QueryId query : truth.queries()) slots.push_back(truth.history(query).back());
  return truth.in_pool(slots, s.plan.type);
}

void fill_cache(Scene& s, Rng& rng) {
  const audit::GroundTruth truth = s.truth();
  std::set<int64_t> old;
  for (const audit::QueryId query : truth.queries()) {
    for (const int64_t slot : s.visible(truth, query)) old.insert(slot);
  }
  for (const int64_t slot : new_slots(s, truth)) old.erase(slot);
  s.layer = make_layer(s.plan, s.model, s.slots);
  store_at(s, s.layer, {old.begin(), old.end()},
           normal_tensor(rng, s.plan.dtype, s.plan.fused_shape(std::ssize(old))));
}

Scene make_scene(Trial& trial, const Model& model, BatchMode mode, const LayerPlan& layer, bool graph) {
  const int real = trial.between("requests", 1, 3);
  BatchPlan plan = draw_plan(trial, model, mode, real);
  plan.padding = graph ? trial.between("padding", 0, 2) : 0;
  const int size = real + plan.padding;
  Rng rng = trial.rng("layout");
  Scene s{model, mode, layer, make_batch(model, plan, size, rng), pool_slots(model, size), graph ? size : 0};
  if (mode.drafts) s.step = trial.between("step", 0, model.steps - 2);
  fill_cache(s, rng);
  const int64_t most = mode.extends() ? model.steps + 1 : s.truth().query_count(0);
  s.fused = normal_tensor(rng, layer.dtype,
                          layer.fused_shape(graph ? size * most : std::ssize(s.truth().queries())));
  return s;
}

struct Outcome {
  AttentionResult result;  ///< The rows of the real requests.
  Layer layer;
};

using Forward = std::function<void(Backend&, const Layer&, const LayerCall&)>;

Outcome run(const Scene& s, Device device, const Forward& forward) {
  const Fields batch = to_device(device, s.batch);
  Backend backend(batch, small_workspace(device));
  const Layer layer = to_device(device, s.layer);
  if (s.mode.drafts && integer_field(batch, "cascade", 0) != 0)
    copy_partial_pages(batch, caches_of(layer), backend.flag());
  if (s.graph_size > 0) {
    backend.init_graph_state(s.mode.fields(), s.graph_size + 1);
    backend.capture(s.mode.fields(), s.graph_size);
    backend.replay(batch);
  } else {
    backend.prepare(batch);
  }
  LayerCall call = s.plan.call(to_device(device, s.fused), s.plan.blank_result(s.fused.shape[0], device));
  call.step = s.step;
  if (s.plan.type == LayerType::cross) call.k = {};
  forward(backend, layer, call);
  backend.check();
  const int64_t rows = std::ssize(s.truth().queries());
  return {{to_device(Device::cpu, call.result.out.slice(0, 0, rows)),
           to_device(Device::cpu, call.result.lse.slice(1, 0, rows))},
          to_device(Device::cpu, layer)};
}

/// On the trial's device. The GPU must also give the CPU's bits.
Outcome run_checked(Trial& trial, const Scene& s, const Forward& forward) {
  trial.note(fmt::format("{}; {}, step {}; {}", to_string(s.plan), s.graph_size > 0 ? "replayed" : "eager",
                         s.step, to_string(s.batch)));
  Outcome outcome = run(s, trial.device(), forward);
  if (trial.device() == Device::cpu) return outcome;
  const Outcome twin = run(s, Device::cpu, forward);
  expect_same_bits("out", outcome.result.out, twin.result.out);
  expect_same_bits("lse", outcome.result.lse, twin.result.lse);
  expect_same_bits("k_cache", outcome.layer.k_cache, twin.layer.k_cache);
  return outcome;
}

void plain_forward(Backend& backend, const Layer& layer, const LayerCall& call) {
  backend.forward(layer, call);
}

/// The layer's operands, with the new tokens stored where the ground truth has them. No metadata.
AttentionArgs operands(const Scene& s, int page_size) {
  const audit::GroundTruth truth = s.truth();
  const Layer layer = to_device(Device::cpu, s.layer);
  store_at(s, layer, new_slots(s, truth), s.fused);
  const auto paged = [&](const Tensor& cache) {
    return cache.reshape({s.slots / page_size, page_size, s.plan.kv_heads, s.plan.width});
  };
  AttentionArgs args{.q = s.plan.call(s.fused.slice(0, 0, std::ssize(truth.queries())), {}).q,
                     .k_cache = paged(layer.k_cache),
                     .sinks = layer.sinks,
                     .softcap = s.plan.cap,
                     .xai_temperature_len = s.plan.temperature_len};
  args.v_cache = s.plan.latent > 0 ? args.k_cache.slice(-1, 0, s.plan.latent) : paged(layer.v_cache);
  if (s.plan.latent > 0) {
    args.qv = args.q.slice(-1, 0, s.plan.latent);
    args.q = args.q.slice(-1, s.plan.latent, s.plan.width);
    args.k_cache = args.k_cache.slice(-1, s.plan.latent, s.plan.width);
  } else if (s.plan.cache_dtype == DType::e4m3) {
    args.k_descale = layer.k_scale;
    args.v_descale = layer.v_scale;
  }
  return args;
}

void expect_near(const char* name, const Tensor& actual, const Tensor& exact, double tolerance) {
  const Tensor packed = actual.clone();
  for (int64_t i = 0; i < packed.elements(); ++i) {
    const double value = load_float(packed.dtype, packed.data, i);
    const double truth = exact.as<double>()[i];
    if (value == truth || std::abs(value - truth) <= tolerance) continue;
    expect(false, "{} of query {} is {}, but the oracle gives {}", name,
           i / (packed.elements() / packed.shape[0]), value, truth);
  }
}

/// Values are below 3.5, and each of `passes` rounds to 8 bits or more.
void expect_oracle(const Scene& s, const AttentionResult& result, int passes) {
  const audit::GroundTruth truth = s.truth();
  std::vector<reference::OracleQuery> queries;
  for (const audit::QueryId query : truth.queries()) {
    queries.push_back(
        {0, query.token, static_cast<int>(truth.history(query).size()) - 1, s.visible(truth, query)});
  }
  AttentionArgs args = operands(s, 1);
  args.cu_seqlens_q = index_tensor({0, std::ssize(queries)});
  args.kv_indptr = index_tensor({0, 0});
  args.kv_indices = index_tensor({});
  const reference::OracleResult exact = reference::oracle_attention(args, queries);
  expect_near("lse", result.lse.transpose(0, 1), exact.lse, 1e-4);
  expect_near("out", result.out, exact.out, (2 * passes + 1) * 3.5 / 512);
}

void routes_match_oracle(Trial& trial) {
  const Model model = draw_model(trial, trial.pick("longest", {12, 40, 150}));
  const bool graph = trial.one_in("graph", 3);
  const BatchMode mode = draw_mode(trial, graph);
  Scene s = make_scene(trial, model, mode, draw_layer(trial, model), graph);
  const bool cascade = trial.one_in("cascade", 2) && s.truth().is_tree;
  s.batch["cascade"] = int64_t{cascade};
  trial.tag(mode.drafts ? "draft decode" : mode.name);
  trial.tag(graph ? "replay" : "eager");
  if (s.truth().is_tree) trial.tag(cascade ? "cascade" : "one pass");
  expect_oracle(s, run_checked(trial, s, plain_forward).result, cascade ? 2 : 1);
}

void encoder_only_matches_oracle(Trial& trial) {
  Model model = draw_model(trial, trial.pick("longest", {12, 40, 150}));
  model.window = trial.between("radius", -1, 9);
  model.encodes = false;
  LayerPlan plan = draw_layer(trial, model);
  plan.type = model.window >= 0 ? LayerType::window : LayerType::full;
  plan.encoder_only = true;
  const Scene s = make_scene(trial, model, {"EXTEND"}, plan, false);
  expect_oracle(s, run_checked(trial, s, plain_forward).result, 1);
}

void virtual_batches_match_chunks(Trial& trial) {
  Model model = draw_model(trial, trial.pick("longest", {12, 40, 300}));
  model.chunk = std::max(model.chunk, model.page_size);
  const BatchMode mode = draw_mode(trial, false);
  model.encodes = model.encodes && !mode.drafts;
  LayerPlan plan = draw_layer(trial, model);
  plan.type = LayerType::local;
  plan.temperature_len = 0;  // A virtual sequence does not know its position.
  Scene s = make_scene(trial, model, mode, plan, false);
  const AttentionResult chunked = run_checked(trial, s, plain_forward).result;

  s.batch["speculative_step_id"] = s.step;
  const Fields records = transform_on(trial.device(), "fa_metadata", s.batch);
  const auto local = [&](const std::string& name) {
    return tensor_field(records, "metadata.local_attn_metadata.local_" + name);
  };
  AttentionArgs args = operands(s, s.truth().is_tree || model.encodes ? 1 : model.page_size);
  args.cu_seqlens_q = local("query_start_loc");
  args.cache_seqlens = local("seqused_k");
  args.page_table = local("block_table");
  args.causal = true;
  const AttentionResult by_batches = attend_on(trial.device(), args);
  expect_same_bits("out", by_batches.out, chunked.out);
  expect_same_bits("lse", by_batches.lse, chunked.lse);
}

/// Here a latent expands to the K and V that the layer's caches hold for its slot.
void chunked_prefix_matches_oracle(Trial& trial) {
  Model model = draw_model(trial, trial.pick("longest", {12, 40, 150}));
  model.encodes = model.mapped = false;
  LayerPlan plan = draw_layer(trial, model);
  plan.latent = 0;
  plan.cache_dtype = plan.dtype;
  Scene s = make_scene(trial, model, {"EXTEND"}, plan, false);
  s.layer.in_window_pool = false;
  const int chunks = trial.between("chunks", 1, 4);
  s.batch["max_chunk_capacity"] =
      tensor_field(s.batch, "seq_lens").shape[0] * ceil_div(model.context, chunks);
  const auto forward = [&](Backend& backend, const Layer& layer, const LayerCall& call) {
    backend.forward_mha(layer, call, {call.k, call.v}, io::expand_from({s.layer.k_cache, s.layer.v_cache}));
  };
  expect_oracle(s, run_checked(trial, s, forward).result, chunks + 1);
}

const Registered<Property> routes{
    {.name = "backend/routes",
     .claim =
         "Every mode, layer kind and route attends to the right keys, with the same bits on both devices",
     .body = routes_match_oracle,
     .cost = 2}};
const Registered<Property> encoder_only{
    {.name = "backend/encoder-only",
     .claim = "An encoder-only layer sees as far to the right as to the left",
     .body = encoder_only_matches_oracle,
     .cost = 10}};
const Registered<Property> virtual_batches{
    {.name = "backend/virtual-batches",
     .claim = "Local attention by virtual batches has the bits of attention_chunk",
     .body = virtual_batches_match_chunks,
     .cost = 5}};
const Registered<Property> chunked_prefix{{.name = "backend/chunked-prefix",
                                           .claim = "The MHA form attends to the right keys wherever the "
                                                    "prefix is cut, with the same bits on both devices",
                                           .body = chunked_prefix_matches_oracle,
                                           .cost = 5}};

}  // namespace
}  // namespace lockstep::props::serving
