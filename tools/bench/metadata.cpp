// Times every metadata transform. tools/eager_metadata times the same work as PyTorch operations.
#include <chrono>

#include "backend/transforms.h"
#include "property_tests/metadata/op_inputs.h"
#include "tools/bench/suite.h"

namespace lockstep::bench {
namespace {

using props::serving::BatchMode;
using props::serving::Model;

struct Size {
  int requests, length;
};

/// A batch in one mode. `queries` is for the modes that extend.
struct Variant {
  const char* op;
  const char* name;
  BatchMode mode;
  Model model;
  int queries = 1;
  bool replays = false;
  int run = 0;  ///< If set, both pools hand out slots in runs of this many, though the page size is 1.
};

constexpr Model kChain{.steps = 3, .draft_tokens = 4};
constexpr Model kTree{.topk = 4, .steps = 3, .draft_tokens = 8};
constexpr BatchMode kDraft{"DECODE", true};
constexpr BatchMode kVerify{"TARGET_VERIFY"};

constexpr auto kVariants = std::to_array<Variant>({
    {"fa_metadata", "decode", {}, {}},
    {"fa_metadata", "decode, replay", {}, {}, 1, true},
    {"fa_metadata", "decode, page 64", {}, {.page_size = 64}},
    {"fa_metadata", "decode, window pool", {}, {.window = 1023, .mapped = true}},
    {.op = "fa_metadata",
     .name = "decode, window pool, runs of 64",
     .model = {.window = 1023, .mapped = true},
     .run = 64},
    {"fa_metadata", "decode, encoder", {}, {.encodes = true}},
    {"fa_metadata", "decode, local", {}, {.chunk = 2048}},
    {"fa_metadata", "extend", {"EXTEND"}, {}, 256},
    {"fa_metadata", "extend, local", {"EXTEND"}, {.chunk = 2048}, 256},
    {"fa_metadata", "draft extend", {"DRAFT_EXTEND"}, kChain, 4},
    {"fa_metadata", "verify, chain", kVerify, kChain},
    {"fa_metadata", "verify, tree", kVerify, kTree},
    {"fa_metadata",
     "verify, tree, window",
     kVerify,
     {.topk = 4, .steps = 3, .draft_tokens = 8, .window = 1023}},
    {"fa_metadata", "draft decode, chain", kDraft, kChain},
    {"fa_metadata", "draft decode, tree", kDraft, kTree},
    {"fa_metadata", "draft decode, tree, page 64", kDraft, {.page_size = 64, .topk = 4, .steps = 3}},
    {"triton_metadata", "decode", {}, {}},
    {"triton_metadata", "extend", {"EXTEND"}, {}, 256},
    {"triton_metadata", "verify", kVerify, kTree},
    {"triton_metadata", "draft decode", kDraft, kTree},
    {"serving_metadata", "decode", {}, {}},
    {"serving_metadata", "decode, page 64", {}, {.page_size = 64}},
    {"serving_metadata", "verify, tree", kVerify, kTree},
    {"serving_metadata", "draft decode, tree", kDraft, kTree},
});

constexpr int kEncoderTokens = 128;

Model sized(Model model, Size size) {
  model.context = round_up(size.length + model.draft_room() + (model.encodes ? kEncoderTokens : 0), 64);
  return model;
}

Fields batch_of(const Variant& variant, Size size) {
  props::Rng rng(1);
  Model model = sized(variant.model, size);
  if (variant.run > 0) model.page_size = variant.run;
  const props::serving::RequestPlan request{size.length, variant.queries, model.encodes ? kEncoderTokens : 0};
  Fields batch = make_batch(model, {variant.mode, std::vector(size.requests, request)}, size.requests, rng);
  batch["page_size"] = variant.model.page_size;
  if (variant.replays) batch["max_bs"] = size.requests;
  return batch;
}

/// Inputs and outputs, and nothing that the op does not look for.
Fields placed(std::string_view op, const Fields& inputs, Device device) {
  Fields used;
  for (const char* name : transform_layout(op, inputs).fields) {
    if (const Field* field = find_field(inputs, name)) used[name] = *field;
  }
  used = to_device(device, used);
  allocate_outputs(op, used, device);
  return used;
}

int64_t bytes_in(const Fields& fields) {
  int64_t bytes = 0;
  for (const auto& [name, field] : fields) {
    if (const auto* tensor = std::get_if<Tensor>(&field)) bytes += tensor->bytes();
  }
  return bytes;
}

/// With a cold L2 cache.
double kernel_microseconds(std::string_view op, const Fields& inputs, Device device) {
  constexpr int kMostCopies = 16;
  std::vector<Fields> copies{placed(op, inputs, device)};
  while (std::ssize(copies) < std::min(copies_for(bytes_in(copies[0])), kMostCopies))
    copies.push_back(placed(op, inputs, device));
  const ErrorFlag flag(device);
  const double time = graph_microseconds(static_cast<int>(copies.size()), [&](int copy, gpu::Stream stream) {
    run_transform(op, copies[copy], flag, stream);
  });
  flag.check();
  return time;
}

/// The median time from the call to the end of the wait for it, as tools/eager_metadata takes it.
double call_microseconds(std::string_view op, const Fields& inputs, Device device) {
  const Fields fields = placed(op, inputs, device);
  const ErrorFlag flag(device);
  std::vector<double> calls(device == Device::cuda ? 301 : 5);
  for (double& time : calls) {
    const auto start = std::chrono::steady_clock::now();
    run_transform(op, fields, flag);
    if (device == Device::cuda) gpu::synchronize();
    time = std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count();
  }
  std::ranges::sort(calls);
  flag.check();
  return calls[calls.size() / 2];
}

io::Table time_all(const char* title, decltype(call_microseconds) microseconds, Device device) {
  io::Table table{title, {"op", "variant", "requests", "tokens", "us"}};
  for (const Size size : {Size{8, 1024}, Size{256, 8192}}) {
    const auto add = [&](std::string_view op, const char* variant, const Fields& inputs) {
      table.rows.push_back({std::string(op), variant, int64_t{size.requests}, int64_t{size.length},
                            microseconds(op, inputs, device)});
    };
    for (const Variant& variant : kVariants) add(variant.op, variant.name, batch_of(variant, size));
    const Model model =
        sized({.topk = 4, .steps = 3, .draft_tokens = 8, .window = 1023, .chunk = 2048}, size);
    for (const std::string_view op : transform_names()) {
      if (props::serving::takes_batch(op)) continue;
      props::Rng rng(1);
      const std::vector requests(size.requests, props::serving::RequestPlan{size.length, size.length / 2});
      add(op, "", op_inputs(op, model, requests, rng));
    }
  }
  return table;
}

const Registered<Suite> calls{
    {"metadata-calls", "Every metadata transform, from the call to its completion", Needs::any_device,
     [](Device device) { return std::vector{time_all("calls", call_microseconds, device)}; }}};
const Registered<Suite> kernels{
    {"metadata-kernels", "Every metadata transform's kernels, with a cold L2 cache", Needs::gpu,
     [](Device device) { return std::vector{time_all("kernels", kernel_microseconds, device)}; }}};

}  // namespace
}  // namespace lockstep::bench
