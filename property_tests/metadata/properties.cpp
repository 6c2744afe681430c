// The claims about metadata.
#include "backend/device.h"
#include "backend/graph_state.h"
#include "property_tests/harness/device_copy.h"
#include "property_tests/metadata/op_inputs.h"
#include "property_tests/same_bits.h"
#include "reference/audit/audit.h"

namespace lockstep::props::serving {
namespace {

struct Scale {
  int requests, longest;
};

/// Now and then past the GPU's tiles of a row, or past the requests that one of its blocks scans at once.
Scale draw_scale(Trial& trial) {
  if (!trial.one_in("large", 16))
    return {trial.between("requests", 1, 5), trial.pick("longest", {12, 40, 100})};
  return trial.one_in("many", 2) ? Scale{trial.between("requests", 30, 1100), 8} : Scale{2, 1300};
}

Model draw_scaled_model(Trial& trial, Scale scale) {
  Model model = draw_model(trial, scale.longest);
  if (scale.requests < 30) return model;
  // Many requests stay cheap with short rows.
  Model small{std::min(model.page_size, 4),
              0,
              std::min(model.topk, 2),
              2,
              3,
              model.window,
              0,
              model.mapped,
              model.encodes};
  small.context = small.draft_room() + scale.longest;
  small.chunk = model.chunk > 0 ? small.page_size * 2 : 0;
  return small;
}

void tag_batch(Trial& trial, const Model& model, BatchMode mode) {
  trial.tag(mode.drafts ? "draft decode" : mode.name);
  if (model.topk > 1) trial.tag("topk > 1");
  if (model.page_size > 1) trial.tag("pages");
  if (model.window >= 0) trial.tag("window");
  if (model.chunk > 0) trial.tag("local");
  if (model.mapped) trial.tag("window pool");
  if (model.encodes) trial.tag("encoder");
}

/// FlashAttention's records have no form for an encoder before branches with pages of their own.
void suit_op(Model& model, std::string_view op, BatchMode mode) {
  if (op == "fa_metadata" && mode.drafts && model.topk > 1 && model.page_size > 1) model.encodes = false;
}

Fields step_of(Fields records, int64_t step) {
  for (auto& [name, field] : records) {
    auto& stacked = std::get<Tensor>(field);
    stacked = stacked.slice(0, step, step + 1)
                  .clone()
                  .reshape(Extents(std::span(stacked.shape.begin() + 1, stacked.shape.end())));
  }
  return records;
}

void expect_right_keys(std::string_view op, const Fields& batch, const Fields& records) {
  const bool stacked =
      integer_field(batch, "is_draft_decode", 0) != 0 && !batch.contains("speculative_step_id");
  for (int64_t step = 0; step < (stacked ? integer_field(batch, "speculative_num_steps", 0) - 1 : 1);
       ++step) {
    Fields one = batch;
    one.try_emplace("speculative_step_id", step);
    const audit::Audit result =
        audit::audit_metadata(op == "fa_metadata" ? audit::Engine::flash : audit::Engine::triton, one,
                              stacked ? step_of(records, step) : records, 1);
    for (const audit::Finding& finding : result.findings) {
      expect(false, "{}, step {}: in a {} layer, query {} of request {} {}", op, step, name_of(finding.layer),
             finding.query.index, finding.query.request, to_string(finding));
    }
  }
}

void expect_equal(std::string_view op, const Fields& actual, const Fields& expected) {
  for (const auto& [name, field] : expected) {
    if (!std::holds_alternative<Tensor>(field) || !std::get<Tensor>(field)) continue;
    expect_same_bits(fmt::format("{}: {}", op, name), tensor_field(actual, name), std::get<Tensor>(field));
  }
}

struct Setting {
  Scale scale;
  Model model;
  BatchMode mode;
};

Setting draw_setting(Trial& trial, std::string_view op, bool graph) {
  const Scale scale = draw_scale(trial);
  Model model = draw_scaled_model(trial, scale);
  const BatchMode mode = draw_mode(trial, graph);
  suit_op(model, op, mode);
  tag_batch(trial, model, mode);
  return {scale, model, mode};
}

std::string_view draw_engine(Trial& trial) {
  return trial.pick<std::string_view>("engine", {"fa_metadata", "fa_metadata", "triton_metadata"});
}

Fields draw_batch(Trial& trial, std::string_view op) {
  const auto [scale, model, mode] = draw_setting(trial, op, false);
  Rng rng = trial.rng("layout");
  Fields batch = make_batch(model, draw_plan(trial, model, mode, scale.requests), scale.requests, rng);
  if (trial.one_in("one step", 2)) batch["speculative_step_id"] = trial.between("step", 0, model.steps - 1);
  if (trial.one_in("slots from the table", 3)) batch.erase("out_cache_loc");
  batch["cascade"] = trial.between("cascade", 0, 1);
  trial.note(to_string(batch));
  return batch;
}

std::pair<std::string_view, Fields> draw_call(Trial& trial) {
  const auto ops = transform_names();
  const std::string_view op =
      ops[trial.between("op", 0, trial.one_in("any op", 2) ? static_cast<int>(ops.size()) - 1 : 2)];
  if (takes_batch(op)) return {op, draw_batch(trial, op)};
  const Scale scale = draw_scale(trial);
  return {op, draw_op_inputs(trial, op, draw_scaled_model(trial, scale), scale.requests)};
}

void eager_keys(Trial& trial) {
  const std::string_view op = draw_engine(trial);
  const Fields batch = draw_batch(trial, op);
  expect_right_keys(op, batch, transform_on(trial.device(), op, batch));
}

/// Tables and lists of slots may keep entries that no query reads. Lengths and offsets may not: a graph reads
/// all.
void expect_no_stale_lengths(std::string_view op, const Fields& batch, int bs, const Fields& records) {
  GraphState fresh(op, batch, Device::cpu);
  fresh.replay(batch);
  Fields lengths = fresh.capture(bs);
  std::erase_if(lengths, [](const auto& entry) {
    return entry.first.ends_with("table") || entry.first.ends_with("indices");
  });
  expect_equal(fmt::format("{}, against a first replay", op), records, lengths);
}

void replayed_keys(Trial& trial) {
  const std::string_view op = draw_engine(trial);
  const auto [scale, model, mode] = draw_setting(trial, op, true);
  Rng rng = trial.rng("layout");
  std::optional<GraphState> state;
  std::optional<GraphState> twin;
  const ErrorFlag flag(trial.device());
  for (int replays = trial.between("replays", 1, 4); replays > 0; --replays) {
    const int bs = scale.requests - trial.between("spare rows", 0, scale.requests - 1);
    const int padding = trial.between("padding", 0, bs - 1);
    BatchPlan plan = draw_plan(trial, model, mode, bs - padding);
    plan.padding = padding;
    Fields batch = make_batch(model, plan, scale.requests, rng);
    batch["max_bs"] = scale.requests;
    trial.note(fmt::format("{}{}replay: {}", trial.note(), state ? "\n" : "", to_string(batch)));
    const Fields placed = to_device(trial.device(), batch);
    if (!state) state.emplace(op, placed, trial.device());
    state->replay(placed, flag);
    flag.check();
    const Fields records = to_device(Device::cpu, state->capture(bs));
    expect_right_keys(op, batch, records);
    expect_no_stale_lengths(op, batch, bs, records);
    if (trial.device() == Device::cpu) continue;
    if (!twin) twin.emplace(op, batch, Device::cpu);
    twin->replay(batch);
    expect_equal(op, records, twin->capture(bs));
  }
}

void gpu_equals_cpu(Trial& trial) {
  const auto [op, inputs] = draw_call(trial);
  expect_equal(op, transform_on(Device::cuda, op, inputs), transform_on(Device::cpu, op, inputs));
}

/// Spoils one entry of an input that the op reads, or takes a column from an output.
void spoil(Trial& trial, const std::vector<const char*>& names, const std::vector<OutputLayout>& outputs,
           Fields& fields) {
  std::vector<std::string> arrays;
  for (const char* name : names) {
    const auto* tensor = std::get_if<Tensor>(find_field(fields, name));
    if (tensor != nullptr && is_index(tensor->dtype) && tensor->rank() > 0 && tensor->elements() > 0)
      arrays.emplace_back(name);
  }
  const auto is_output = [&](const std::string& name) {
    return std::ranges::any_of(outputs, [&](const OutputLayout& output) { return name == output.name; });
  };
  if (!trial.one_in("short buffer", 5)) std::erase_if(arrays, is_output);
  const std::string& name = arrays[trial.between("victim", 0, static_cast<int>(arrays.size()) - 1)];
  Tensor victim = tensor_field(fields, name).clone();
  const int entry = trial.between("entry", 0, static_cast<int>(victim.elements()) - 1);
  const int64_t value =
      trial.pick<int64_t>("value", {-1, -7, 0, 5000, INT32_MAX, INT32_MIN, INT64_MAX, INT64_MIN, 1LL << 32});
  if (is_output(name)) {
    victim = victim.slice(-1, 0, victim.shape[-1] - 1).clone();
  } else if (victim.dtype == DType::i64) {
    victim.as<int64_t>()[entry] = value;
  } else {
    victim.as<int32_t>()[entry] = static_cast<int32_t>(value);
  }
  fields[name] = victim;
}

bool is_refused(const std::function<void()>& action) {
  try {
    action();
  } catch (const InputError&) {
    return true;
  }
  return false;
}

void spoiled_input(Trial& trial) {
  auto [op, fields] = draw_call(trial);
  const TransformLayout layout = transform_layout(op, fields);
  allocate_outputs(op, fields, Device::cpu);
  spoil(trial, layout.fields, layout.outputs, fields);
  Fields before = fields;
  for (const OutputLayout& output : layout.outputs) {
    if (output.present) before[output.name] = tensor_field(fields, output.name).clone();
  }
  const bool refused = is_refused([&, op = op, &fields = fields] { run_transform(op, fields); });
  if (refused) expect_equal(op, fields, before);
  if (trial.device() == Device::cpu) return;
  Fields placed = before;
  std::vector<Tensor*> arrays;
  for (auto& [name, field] : placed) {
    if (auto* tensor = std::get_if<Tensor>(&field)) arrays.push_back(tensor);
  }
  const DeviceCopy copy(arrays);
  const bool flagged = is_refused([&, op = op] {
    const ErrorFlag flag(Device::cuda);
    run_transform(op, placed, flag, thread_stream());
    flag.check();
  });
  expect(flagged == refused, "{}: the CPU {} the input, but the GPU does not", op,
         refused ? "refuses" : "accepts");
}

const Registered<Property> eager{
    {.name = "metadata/keys",
     .claim = "Eager metadata leads every query to exactly the keys that it must see",
     .body = eager_keys}};
const Registered<Property> replayed{
    {.name = "metadata/replay",
     .claim = "So does each of a sequence of padded replays, with equal buffers on both devices",
     .body = replayed_keys,
     .cost = 4}};
const Registered<Property> equal{{.name = "metadata/gpu-equals-cpu",
                                  .claim = "Every transform has the same outputs on both devices",
                                  .body = gpu_equals_cpu,
                                  .needs_gpu = true}};
const Registered<Property> spoiled{
    {.name = "metadata/bad-input",
     .claim = "The CPU refuses bad values before it writes, and the GPU flags the same ones",
     .body = spoiled_input}};

}  // namespace
}  // namespace lockstep::props::serving
