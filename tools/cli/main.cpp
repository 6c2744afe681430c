// Parses the command line and runs one registered command.
#include <CLI/CLI.hpp>
#include <map>

#include "backend/device.h"
#include "gpu/requirements.h"
#include "reference/arithmetic.h"
#include "tools/cli/command.h"

namespace lockstep::cli {
namespace {

void add_option(CLI::App& app, const Option& option) {
  const auto add = [&]<class T>(T* target) {
    if constexpr (std::is_same_v<T, bool>) {
      return app.add_flag(option.name, *target, option.help);
    } else {
      CLI::Option* added = app.add_option(option.name, *target, option.help);
      return *target == T{} ? added : added->capture_default_str();
    }
  };
  std::visit(add, option.target)->required(option.required);
}

CLI::App* add_subcommand(CLI::App& app, std::map<std::string, CLI::App*>& groups, const CommandEntry& entry) {
  const size_t space = entry.name.find(' ');
  if (space == std::string::npos) return app.add_subcommand(entry.name, entry.help);
  const std::string first = entry.name.substr(0, space);
  const std::string second = entry.name.substr(space + 1);
  CLI::App*& group = groups[first];
  if (group == nullptr) group = app.add_subcommand(first)->require_subcommand(1);
  const std::string earlier = group->get_description();
  group->description(fmt::format("{}{}{}: {}", earlier, earlier.empty() ? "" : "; ", second, entry.help));
  return group->add_subcommand(second, entry.help);
}

Device chosen_device(const std::string& name) {
  if (name.empty() && !gpu::available() && !gpu::unusable_reason().starts_with(gpu::kNoDevice))
    fmt::print(stderr, "lockstep: the CPU is used, because {}\n", gpu::unusable_reason());
  if (name.empty()) return default_device();
  if (name == "cpu") return Device::cpu;
  gpu::device_info();
  return Device::cuda;
}

Exit run(int argc, char** argv) {
  CLI::App app("Attention with the same bits on a Hopper GPU and on a CPU.", "lockstep");
  app.footer(
      "Exit status: 0 if all is well; 1 if a difference or fault was found; 2 for bad input or no device.");
  app.set_version_flag("--version",
                       fmt::format("lockstep {} (arithmetic {})", LOCKSTEP_VERSION, kArithmeticVersion));
  app.require_subcommand(0, 1);
  std::string device;
  bool json = false;
  std::map<std::string, CLI::App*> groups;
  std::map<const CLI::App*, std::unique_ptr<Command>> commands;
  for (const CommandEntry& entry : Registered<CommandEntry>::all()) {
    CLI::App* sub = add_subcommand(app, groups, entry);
    commands[sub] = entry.make();
    for (const Option& option : commands[sub]->options()) add_option(*sub, option);
    sub->add_option("--device", device, "Default: the GPU if there is one")
        ->check(CLI::IsMember({"cpu", "cuda"}));
    sub->add_flag("--json", json, "Print the report as JSON");
  }
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? Exit::ok : Exit::bad_input;
  }
  for (const auto& [sub, command] : commands) {
    if (sub->parsed()) return command->run({chosen_device(device), json});
  }
  fmt::print(stderr, "{}", app.help());
  return Exit::bad_input;
}

}  // namespace
}  // namespace lockstep::cli

int main(int argc, char** argv) {
  try {
    const lockstep::cli::Exit status = lockstep::cli::run(argc, argv);
    lockstep::require(std::fflush(stdout) == 0, "the output could not be written");
    return static_cast<int>(status);
  } catch (const std::bad_alloc&) {
    std::fputs("lockstep: out of memory\n", stderr);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "lockstep: %s\n", error.what());
  }
  return static_cast<int>(lockstep::cli::Exit::bad_input);
}
