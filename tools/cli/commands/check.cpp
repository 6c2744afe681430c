// `lockstep check`.
#include "property_tests/harness/runner.h"
#include "tools/cli/command.h"
#include "tools/cli/progress.h"

namespace lockstep::cli {
namespace {

class Check : public Command {
 public:
  std::vector<Option> options() override {
    return {{"PROPERTY", "Properties, or the starts of their names. Default: all", &names_},
            {"--cases", "Random cases for each property; costly ones get fewer", &cases_},
            {"--seed", "Selects the cases", &seed_}};
  }

  Exit run(const Context& context) override {
    io::Report report{{}, {{"properties", {"property", "cases", "seconds", "result"}}}};
    bool failed = false;
    for (const props::Property* property : Registered<props::Property>::select(names_, "property")) {
      if (property->needs_gpu && context.device != Device::cuda) {
        report.tables[0].rows.push_back({property->name, 0, {}, "skipped: it needs a GPU"});
        continue;
      }
      props::Campaign campaign{.device = context.device, .seed = seed_};
      campaign.end = ceil_div<int64_t>(cases_, property->cost);
      Progress progress(property->name, campaign.end);
      campaign.on_case = [&] { progress.advance(); };
      const auto start = std::chrono::steady_clock::now();
      const props::Outcome outcome = props::run_property(*property, campaign);
      const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
      report.tables[0].rows.push_back(
          {property->name, outcome.passed, time.count(), outcome.failure ? "FAILED" : "passed"});
      if (!outcome.failure) continue;
      failed = true;
      report.facts.push_back({property->name, fmt::format("{} [{}]", outcome.failure->message,
                                                          props::to_string(outcome.failure->choices))});
    }
    context.print(report);
    return failed ? Exit::found : Exit::ok;
  }

 private:
  std::vector<std::string> names_;
  int64_t cases_ = props::kDefaultCases;
  int64_t seed_ = 1;
};

const Registered<CommandEntry> entry{{"check", "Try every property on random cases", make_command<Check>}};

}  // namespace
}  // namespace lockstep::cli
