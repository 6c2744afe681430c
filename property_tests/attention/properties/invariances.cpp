#include "property_tests/attention/properties/invariances.h"

#include <filesystem>
#include <unordered_map>

#include "property_tests/attention/draw/draw.h"
#include "property_tests/attention/execute.h"
#include "property_tests/attention/properties/changes.h"
#include "tools/io/attention/case.h"
#include "tools/io/attention/rows.h"

namespace lockstep::props {
namespace {

constexpr int64_t kWork = 6'000'000;

struct Computed {
  Call call;
  AttentionResult result;
};

/// Every row of a query that both calls hold must have the same bits.
void expect_same_rows(const Computed& first, const Computed& second) {
  std::unordered_map<Token, int64_t> first_token;
  for (const Request& request : first.call.scenario.requests) {
    for (const Token query : request.queries) first_token.emplace(query, first_token.size());
  }
  const Layer& whole = first.call.scenario.layer;
  const Layer& shard = second.call.scenario.layer;
  const io::ResultRows expected(first.result);
  const io::ResultRows actual(second.result);
  int64_t token = 0;
  for (const Request& request : second.call.scenario.requests) {
    for (const Token query : request.queries) {
      const auto found = first_token.find(query);
      for (const auto& [name, rows] :
           {std::pair("out", &io::ResultRows::out), std::pair("lse", &io::ResultRows::lse)}) {
        if (found == first_token.end() || !(actual.*rows) || !(expected.*rows)) continue;
        const int64_t start = found->second * whole.heads() + shard.first_head;
        const auto difference = io::compare_bits(
            name, (actual.*rows).slice(0, token * shard.heads(), (token + 1) * shard.heads()),
            (expected.*rows).slice(0, start, start + shard.heads()));
        if (!difference) continue;
        expect(false, "{} of the second call is {} of the first, but in {} (by head and column) {}",
               io::name_token(describe(second.call.args), token),
               io::name_token(describe(first.call.args), found->second), name, to_string(*difference));
      }
      ++token;
    }
  }
}

void try_change(Trial& trial, const Change& change, const AttentionFunction& function,
                const Variants& allowed, const Variants& drawable) {
  const auto compute = [&](const Scenario& scenario) {
    Computed computed{make_call(scenario)};
    save_on_failure(trial, computed.call);
    computed.result = function ? function(computed.call.args) : execute(computed.call, trial.device()).result;
    return computed;
  };
  const Scenario scenario = draw_scenario(trial, drawable, kWork);
  Scenario changed = scenario;
  change.apply(trial, allowed, changed);
  trial.note(fmt::format("first call: {}\nsecond call: {}", to_string(scenario), to_string(changed)));
  const Computed first = compute(scenario);
  const Computed second = compute(changed);
  trial.on_failure([first, second](const std::string& path) {
    save_case(path, first.call, first.result);
    save_case(std::filesystem::path(path).replace_extension("second.safetensors"), second.call,
              second.result);
  });
  expect_same_rows(first, second);
}

/// Empty if no case of the allowed variants can show the invariance.
Variants drawable_for(const Change& change, Variants allowed) {
  const auto is_allowed = [&](const std::string& variant) { return allowed.contains(variant); };
  if (!change.needs_one_of.empty() && std::ranges::none_of(change.needs_one_of, is_allowed)) return {};
  for (const std::string& variant : change.left_out) allowed.erase(variant);
  const auto can_draw = [&](const auto& group) { return std::ranges::any_of(group, is_allowed); };
  return std::ranges::all_of(variant_groups(), can_draw) ? allowed : Variants{};
}

const bool registered = [] {
  for (Property& property : invariances({}, {attention_variants().begin(), attention_variants().end()})) {
    const Registered<Property> entry(std::move(property));
  }
  return true;
}();

}  // namespace

std::vector<Property> invariances(const AttentionFunction& function, const Variants& allowed) {
  std::vector<Property> properties;
  for (const Change& change : changes()) {
    const Variants drawable = drawable_for(change, allowed);
    if (drawable.empty()) continue;
    properties.push_back(
        {.name = "attention/" + change.name,
         .claim = "The bits do not depend on " + change.what,
         .body = [=, &change](Trial& trial) { try_change(trial, change, function, allowed, drawable); },
         .cost = function ? 1 : 4,
         .exclusive = function != nullptr});
  }
  return properties;
}

}  // namespace lockstep::props
