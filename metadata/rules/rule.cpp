#include "metadata/rules/rule.h"

#include <fmt/format.h>

#include "metadata/error.h"
#include "metadata/transform/host_team.h"

namespace lockstep::rules {
namespace {

template <size_t... I>
Rule bind_alternative(size_t index, Binder& fields, std::index_sequence<I...> /*all*/) {
  constexpr std::array kBinders{
      +[](Binder& f) { return Rule(std::variant_alternative_t<I, Rule>::bind(f)); }...};
  return kBinders.at(index)(fields);
}

void run_pass(const Rule& any, int steps, HostTeam::Pass pass) {
  std::visit(
      [&]<class R>(const R& rule) {
        for (HostTeam team(pass); team.step < steps; ++team.step) {
          rule.write(team, rule.measure(team));
          if constexpr (Finishing<R>) {
            if (!team.checking() && rule.needs_finish()) rule.finish(team);
          }
        }
      },
      any);
}

}  // namespace

Rule bind_rule(std::string_view op, Binder& fields) {
  const auto* found = std::ranges::find(kOps, op);
  if (found == kOps.end()) refuse("op is \"{}\"; it must be one of {}", op, fmt::join(kOps, ", "));
  return bind_alternative(found - kOps.begin(), fields, std::make_index_sequence<kOps.size()>());
}

void measure_on_host(const Rule& rule, int steps, std::span<OutputLayout> layouts) {
  for (HostTeam team(layouts); team.step < steps; ++team.step) {
    std::visit([&](const auto& alternative) { alternative.measure(team); }, rule);
  }
}

void check_on_host(const Rule& rule, int steps) { run_pass(rule, steps, HostTeam::Pass::check); }

void write_on_host(const Rule& rule, int steps) { run_pass(rule, steps, HostTeam::Pass::write); }

}  // namespace lockstep::rules
