// `lockstep bench`.
#include "tools/cli/command.h"

#include "tools/bench/suite.h"
#include "tools/cli/progress.h"

namespace lockstep::bench {
namespace {

class Bench : public cli::Command {
 public:
  std::vector<cli::Option> options() override {
    std::string help = "Suites, or the starts of their names. Default: all that the device can run";
    for (const Suite& suite : Registered<Suite>::all())
      help += fmt::format("\n  {}: {}", suite.name, suite.help);
    return {{"SUITE", help, &names_}};
  }

  cli::Exit run(const cli::Context& context) override {
    const std::vector<const Suite*> suites = Registered<Suite>::select(names_, "suite");
    cli::Progress progress("suites", std::ssize(suites));
    io::Report report;
    for (const Suite* suite : suites) {
      if (suite->needs == Needs::gpu && context.device != Device::cuda) {
        require(names_.empty(), "suite {} needs a GPU, but the device is cpu", suite->name);
        report.facts.push_back({suite->name, "skipped: it needs a GPU"});
      } else {
        for (io::Table& table : suite->run(context.device)) report.tables.push_back(std::move(table));
      }
      progress.advance();
    }
    context.print(std::move(report));
    return cli::Exit::ok;
  }

 private:
  std::vector<std::string> names_;
};

const Registered<cli::CommandEntry> entry{
    {"bench", "Time the kernels and the reference", cli::make_command<Bench>}};

}  // namespace
}  // namespace lockstep::bench
