// `lockstep explain`.
#include <fmt/format.h>

#include <cmath>
#include <numbers>

#include "reference/attention.h"
#include "tools/cli/command.h"
#include "tools/debug/visible_keys.h"
#include "tools/io/attention/case.h"

namespace lockstep::cli {
namespace {

constexpr int64_t kLast = -1;

std::string hex(float value) { return fmt::format("{:08x}", bits_of(value)); }

std::string span_text(int64_t first, int64_t last) {
  return first == last ? std::to_string(first) : fmt::format("{}-{}", first, last);
}

template <class F>
std::string columns_text(std::span<const float> values, int64_t columns, F text_of) {
  std::vector<std::string> texts;
  for (const float value : values.first(std::min(columns, std::ssize(values))))
    texts.push_back(text_of(value));
  return fmt::format("{}", fmt::join(texts, " "));
}

class Recorder : public reference::RowObserver {
 public:
  explicit Recorder(int64_t columns) : columns_(columns) {}

  void block(Range keys, std::span<const float> block_dots, std::span<const float> /*weights*/,
             Normaliser state, std::span<const float> output) override {
    if (dots.empty()) first_key = keys.begin;
    dots.insert(dots.end(), block_dots.begin(), block_dots.end());
    add("block", keys, state, output);
  }
  void segment(Range keys, Normaliser state, std::span<const float> output) override {
    add("fold", keys, state, output);
  }

  io::Table steps{"steps",
                  {"step", "positions", "maximum", "maximum_bits", "sum", "sum_bits", "output_bits"}};
  int first_key = 0;
  std::vector<float> dots;  ///< For each position from first_key on.

 private:
  void add(const char* step, Range keys, Normaliser state, std::span<const float> output) {
    steps.rows.push_back({step, span_text(keys.begin, keys.end - 1), state.maximum, hex(state.maximum),
                          state.sum, hex(state.sum), columns_text(output, columns_, hex)});
  }

  int64_t columns_;
};

/// A line for each run of keys in consecutive slots of a page.
io::Table key_table(const std::vector<debug::VisibleKey>& keys) {
  io::Table table{"keys", {"positions", "slots", "page"}};
  for (size_t first = 0, j = 0; j < keys.size(); ++j) {
    const bool goes_on = j + 1 < keys.size() && keys[j + 1].position == keys[j].position + 1 &&
                         keys[j + 1].slot == keys[j].slot + 1 && keys[j + 1].place.page == keys[j].place.page;
    if (goes_on) continue;
    table.rows.push_back({span_text(keys[first].position, keys[j].position),
                          span_text(keys[first].slot, keys[j].slot), keys[j].place.page});
    first = j + 1;
  }
  return table;
}

io::Table weight_table(std::vector<debug::VisibleKey> keys, const Recorder& recorder, const ScoreRule& rule,
                       double lse, int64_t top) {
  const auto dot = [&](const debug::VisibleKey& key) {
    return recorder.dots.at(key.position - recorder.first_key);
  };
  const auto logit = [&](const debug::VisibleKey& key) {
    return double{rule.score(dot(key))} * rule.factor * std::numbers::ln2;
  };
  std::ranges::stable_sort(keys, std::greater{}, [&](const debug::VisibleKey& key) {
    return std::isnan(logit(key)) ? INFINITY : logit(key);
  });
  keys.resize(std::min(top, std::ssize(keys)));
  io::Table table{"heaviest", {"position", "slot", "page", "dot_bits", "logit", "weight"}};
  for (const debug::VisibleKey& key : keys) {
    table.rows.push_back({key.position, key.slot, key.place.page, hex(dot(key)), logit(key),
                          std::min(std::exp(logit(key) - lse), 1.0)});
  }
  return table;
}

int index_in(const char* option, int64_t index, int count, const char* what) {
  require(index >= -count && index < count, "{} is {}, but {} is {}", option, index, what, count);
  return static_cast<int>(index < 0 ? index + count : index);
}

class Explain : public Command {
 public:
  std::vector<Option> options() override {
    return {{"CASE", "An attention case", &case_, true},
            {"--request", "Its number in the batch. Default: 0", &request_},
            {"--token", "Its number in the request; -1 is the last", &token_},
            {"--head", "The query head. Default: 0", &head_},
            {"--top", "How many of the heaviest keys to list", &top_},
            {"--columns", "How many output columns to show", &columns_}};
  }

  Exit run(const Context& context) override {
    io::CaseReader reader(io::read_safetensors(case_));
    const AttentionArgs args = io::read_attention_case(reader);
    const AttentionProblem p = describe(args);
    require(top_ >= 0 && columns_ >= 0, "--top is {} and --columns is {}; neither may be negative", top_,
            columns_);
    const Sequence s = sequence_of(p, index_in("--request", request_, p.batch, "the number of requests"));
    const int i = index_in("--token", token_, s.queries, "the request's number of queries");
    const int head = index_in("--head", head_, p.heads, "the number of heads");
    const int position = query_of(p, s, i).position;

    Recorder recorder(columns_);
    const reference::RowResult row = reference::attend_row(p, s, i, head, &recorder);
    const std::vector<debug::VisibleKey> keys = debug::visible_keys(p, {s, i});
    const ScoreRule rule = score_rule(p, s.index, head / p.group, position);
    const auto rounded = [&](float value) { return fmt::format("{:.6g}", round_to(p.compute_type, value)); };
    const auto rounded_bits = [&](float value) {
      return fmt::format("{:04x}", narrow(p.compute_type, value));
    };
    io::Report report{{{"request", s.index},
                       {"token", i},
                       {"head", head},
                       {"kv_head", head / p.group},
                       {"position", position},
                       {"visible_keys", std::ssize(keys)}},
                      {key_table(keys), weight_table(keys, recorder, rule, row.lse, top_), recorder.steps}};
    if (args.sinks)
      report.facts.push_back(
          {"sink_weight", std::exp(load_float(p.sinks.dtype, p.sinks.at(0, 0, head), 0) - row.lse)});
    report.facts.insert(report.facts.end(), {{"out", columns_text(row.output, columns_, rounded)},
                                             {"out_bits", columns_text(row.output, columns_, rounded_bits)},
                                             {"lse", row.lse},
                                             {"lse_bits", hex(row.lse)}});
    report.add_list("ignored", reader.unused());
    // Only the scalar reference shows its steps.
    Context{Device::cpu, context.json}.print(report);
    return Exit::ok;
  }

 private:
  std::string case_;
  int64_t request_ = 0, token_ = kLast, head_ = 0, top_ = 8, columns_ = 4;
};

const Registered<CommandEntry> entry{
    {"explain", "Show one row's keys, weights and intermediate bits", make_command<Explain>}};

}  // namespace
}  // namespace lockstep::cli
