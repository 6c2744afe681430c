// A subcommand of `lockstep`. Each one registers itself from its own file:
//
//   const Registered<CommandEntry> entry{{"golden diff", "Compare ...", make_command<GoldenDiff>}};
#pragma once

#include <memory>
#include <string>
#include <variant>
#include <vector>

#include "metadata/tensor.h"
#include "tools/io/report.h"
#include "tools/registry.h"

namespace lockstep::cli {

/// A command that throws exits with `bad_input`, and its message goes to stderr.
enum class Exit : uint8_t { ok = 0, found = 1, bad_input = 2 };

struct Option {
  /// "--cases" or "-o,--output"; a name with no dash, such as "CASE", is positional.
  std::string name;
  std::string help;
  /// What it holds beforehand is the default. A bool makes a flag.
  std::variant<bool*, int64_t*, double*, std::string*, std::vector<std::string>*> target;
  bool required = false;
};

/// The options that every command has.
struct Context {
  /// From --device, and known to be usable. By default the GPU if there is one.
  Device device = Device::cpu;
  bool json = false;

  /// Writes to stdout as text or JSON, with the device that ran as the first fact.
  void print(io::Report report) const;
};

/// "cpu", or "cuda" and the card's name.
std::string device_label(Device device);

class Command {
 public:
  virtual ~Command() = default;
  virtual std::vector<Option> options() { return {}; }
  virtual Exit run(const Context& context) = 0;
};

struct CommandEntry {
  std::string name;  ///< One word, or a group's and then its own.
  std::string help;
  std::unique_ptr<Command> (*make)();
};

template <class T>
std::unique_ptr<Command> make_command() {
  return std::make_unique<T>();
}

}  // namespace lockstep::cli
