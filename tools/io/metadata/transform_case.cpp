#include "tools/io/metadata/transform_case.h"

#include <nlohmann/json.hpp>

#include "backend/device.h"
#include "backend/graph_state.h"
#include "metadata/error.h"
#include "tools/io/lines.h"

namespace lockstep::io {
namespace {

constexpr std::string_view kReplaySuffix = "_replay";
constexpr int64_t kMaxPrinted = 1 << 24;

/// Every output of the op, for these inputs.
std::vector<OutputLayout> printable_outputs(const std::string& op, const Fields& in) {
  std::vector<OutputLayout> outputs = transform_layout(op, in).outputs;
  for (const OutputLayout& output : outputs) {
    require(byte_size(DType::u8, output.shape) <= kMaxPrinted,
            "{} would have shape {}; the command prints at most {} entries", output.name,
            to_string(output.shape), kMaxPrinted);
  }
  return outputs;
}

/// A record whose members are all null is itself null.
void drop_empty_records(Json& record) {
  for (Json& member : record) {
    if (!member.is_object()) continue;
    drop_empty_records(member);
    if (std::all_of(member.begin(), member.end(), [](const Json& value) { return value.is_null(); }))
      member = nullptr;
  }
}

Json nest(const std::vector<OutputLayout>& outputs, const Fields& values) {
  Json record = Json::object();
  for (const OutputLayout& output : outputs) {
    std::string pointer = std::string("/") + output.name;
    std::ranges::replace(pointer, '.', '/');
    record[Json::json_pointer(pointer)] = to_json(to_device(Device::cpu, tensor_field(values, output.name)));
  }
  drop_empty_records(record);
  return record;
}

/// Two ops print rows of different lengths.
void cut_rows(const std::string& op, Json& out) {
  if (op == "draft_decode_kv_indices") {
    const size_t rows = out["kv_indptr"][0].size() - 1;
    size_t later_steps = out["kv_indices"].size();
    for (Json& step : out["kv_indices"])
      step.get_ref<Json::array_t&>().resize(step.size() - --later_steps * rows);
  } else if (op == "chunked_prefix" && out["num_prefix_chunks"] != 0) {
    const Json flat = std::exchange(out["prefix_chunk_kv_indices"], Json::array());
    auto next = flat.begin();
    for (const Json& count : out["prefix_chunk_num_tokens"]) {
      out["prefix_chunk_kv_indices"].push_back(Json::array_t(next, next + count.get<int>()));
      next += count.get<int>();
    }
  }
}

Json run_once(const std::string& op, const JsonFields& in, Device device) {
  Json out;
  in.explain([&] {
    const std::vector<OutputLayout> outputs = printable_outputs(op, in.fields);
    out = nest(outputs, transform_on(device, op, in.fields));
  });
  cut_rows(op, out);
  return out;
}

/// The views of `bs` requests. SGLang records the whole of the local buffers.
Fields record_of(const GraphState& state, int64_t bs) {
  Fields views = state.capture(bs);
  for (auto& [name, view] : views) {
    if (name.find(".local_") != std::string::npos) view = state.buffer(name);
  }
  return views;
}

Json run_replays(const std::string& op, const std::vector<JsonFields>& replays, Device device) {
  Json records = Json::array();
  std::optional<GraphState> state;
  const ErrorFlag flag(device);
  for (const JsonFields& replay : replays) {
    replay.explain([&] {
      require(find_field(replay.fields, "max_bs") != nullptr, "max_bs is missing");
      const std::vector<OutputLayout> outputs = printable_outputs(op, replay.fields);
      const int64_t size = tensor_field(replay.fields, "seq_lens").elements();
      const int64_t bs = integer_field(replay.fields, "bs", size);
      require(size == bs, "seq_lens has {} entries; a replay's batch is padded to bs, {}", size, bs);
      const Fields batch = to_device(device, replay.fields);
      if (!state) state.emplace(op, batch, device);
      state->replay(batch, flag);
      flag.check();
      records.push_back(nest(outputs, record_of(*state, bs)));
    });
  }
  return {{"replays", records}};
}

void compare(const std::string& name, const Json& actual, const Json& recorded,
             TransformCase::Result& result) {
  const auto differ = [&](const std::string& got, const std::string& expected) {
    result.differences.push_back(fmt::format("{} {}, but the recorded one {}", name, got, expected));
  };
  if (actual.is_object() && recorded.is_object()) {
    for (const auto& [key, value] : recorded.items()) {
      if (actual.contains(key)) {
        compare(fmt::format("{}.{}", name, key), actual[key], value, result);
      } else {
        result.ignored.push_back(fmt::format("{}.{}", name, key));
      }
    }
  } else if (actual.is_array() && recorded.is_array()) {
    if (actual.size() != recorded.size()) {
      return differ(fmt::format("has {} entries", actual.size()), fmt::format("has {}", recorded.size()));
    }
    const size_t known = result.differences.size();
    for (size_t i = 0; i < actual.size() && result.differences.size() == known; ++i) {
      if (actual[i] != recorded[i]) compare(fmt::format("{}[{}]", name, i), actual[i], recorded[i], result);
    }
  } else if (actual != recorded && !(actual.is_number() && integer_of(actual) == integer_of(recorded))) {
    const auto text = [](const Json& v) {
      return v.is_structured() ? fmt::format("is an {}", v.type_name()) : "is " + v.dump();
    };
    differ(text(actual), text(recorded));
  }
}

const Json& replay_list(const Json& object, const char* part) {
  require(object.is_object() && object.contains("replays") && object["replays"].is_array(),
          "replays is missing from \"{}\"; it must be a list", part);
  return object["replays"];
}

/// Parsing a long line takes seconds and much memory, so one that cannot be right is refused first.
void check_nesting(std::string_view line) {
  constexpr int kDeepest = 32;
  int64_t depth = 0;
  bool quoted = false;
  for (size_t i = 0; i < line.size(); ++i) {
    if (line[i] == '"') quoted = !quoted;
    if (quoted) {
      i += line[i] == '\\' ? 1 : 0;
    } else if (line[i] == '[' || line[i] == '{') {
      if (++depth > kDeepest) refuse("the line is nested more than {} deep", kDeepest);
    } else if (line[i] == ']' || line[i] == '}') {
      --depth;
    }
  }
  require(depth <= 0, "the line ends inside its JSON; is it truncated? Each case takes one line");
}

}  // namespace

TransformCase::TransformCase(const std::string& line) {
  check_nesting(line);
  try {
    case_ = std::make_shared<Json>(Json::parse(line));
  } catch (const Json::exception& error) {
    refuse("the line is not JSON (each case takes one line, in UTF-8): {:.300}", error.what());
  }
  require(case_->is_object() && case_->contains("op") && case_->at("op").is_string(),
          "op is missing; each line must be an object such as {{\"op\": \"kv_indices\", \"in\": {{...}}}}");
  require(case_->contains("in"), "\"in\" is missing");
}

bool TransformCase::is_replay() const {
  return case_->at("op") == "fa_metadata_replay" || case_->at("op") == "triton_metadata_replay";
}

bool TransformCase::has_out() const { return case_->contains("out") && !case_->at("out").is_null(); }

std::string TransformCase::op() const {
  const auto name = case_->at("op").get<std::string>();
  return name.substr(0, name.size() - (is_replay() ? kReplaySuffix.size() : 0));
}

std::vector<JsonFields> TransformCase::inputs() const {
  const JsonFields common = input_fields(case_->at("in"));
  if (!is_replay()) return {common};
  std::vector<JsonFields> replays;
  for (const Json& replay : replay_list(case_->at("in"), "in")) {
    JsonFields& in = replays.emplace_back(input_fields(replay));
    in.fields.insert(common.fields.begin(), common.fields.end());
    in.problems.insert(common.problems.begin(), common.problems.end());
  }
  return replays;
}

std::vector<JsonFields> TransformCase::recorded() const {
  require(has_out(), "\"out\" is missing; it must hold the metadata that the engine built");
  const Json& out = case_->at("out");
  std::vector<JsonFields> records;
  for (const Json& record : is_replay() ? replay_list(out, "out") : Json::array({out})) {
    require(record.is_object(), "\"out\" must hold an object for each batch");
    records.emplace_back().add(record);
  }
  return records;
}

TransformCase::Result TransformCase::run(Device device) const {
  const std::vector<JsonFields> in = inputs();
  // The values are on the host, so they are checked there before the GPU writes anything.
  if (is_replay() && device == Device::cuda) run_replays(op(), in, Device::cpu);
  const Json out = is_replay() ? run_replays(op(), in, device) : run_once(op(), in.front(), device);
  Result result{Json{{"op", case_->at("op")}, {"out", out}}.dump()};
  if (has_out()) compare("out", out, case_->at("out"), result);
  return result;
}

void for_each_case(const std::string& path,
                   const std::function<void(const TransformCase&, const std::string&)>& visit) {
  bool any = false;
  for_each_line(path, [&](const std::string& line, const std::string& place) {
    if (line.find_first_not_of(" \t\r\xef\xbb\xbf") == std::string::npos) return;
    try {
      visit(TransformCase(line), place);
    } catch (const InputError& error) {
      refuse("{}: {}", place, error.what());
    }
    any = true;
  });
  require(any, "{} holds no case", path);
}

}  // namespace lockstep::io
