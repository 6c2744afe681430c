// `lockstep golden record` and `lockstep golden diff`.
#include "tools/io/golden.h"

#include <filesystem>

#include "tools/cli/command.h"
#include "tools/cli/progress.h"

namespace lockstep::cli {
namespace {

Exit print(const Context& context, const std::vector<io::GoldenEntry>& entries) {
  io::Table cases{"cases", {"case", "recorded_on", "result"}};
  io::Table differences{"differences", {"case", "difference"}};
  int64_t differing = 0;
  for (const io::GoldenEntry& entry : entries) {
    const char* compared = entry.differences.empty() ? "same bits" : "DIFFERS";
    cases.rows.push_back({entry.name, entry.card, entry.recorded ? "recorded" : compared});
    for (const std::string& line : entry.differences) differences.rows.push_back({entry.name, line});
    differing += entry.differences.empty() ? 0 : 1;
  }
  context.print({{{"files", std::ssize(entries)}, {"differing", differing}}, {cases, differences}});
  return differing == 0 ? Exit::ok : Exit::found;
}

class GoldenRecord : public Command {
 public:
  std::vector<Option> options() override {
    return {{"DIR", "The golden directory", &directory_, true},
            {"CASE", "Case files to add to the built-in ones", &extra_}};
  }

  Exit run(const Context& context) override {
    io::Cases cases;
    for (const io::GoldenSource& source : Registered<io::GoldenSource>::all()) cases.merge(source.make());
    for (const std::string& path : extra_) {
      const std::string name = std::filesystem::path(path).stem();
      require(cases.emplace(name, io::read_safetensors(path)).second, "{}: another case is named {}", path,
              name);
    }
    Progress progress("golden files", 0);
    return print(context, io::record_golden(directory_, cases, context.device, [&] { progress.advance(); }));
  }

 private:
  std::string directory_;
  std::vector<std::string> extra_;
};

class GoldenDiff : public Command {
 public:
  std::vector<Option> options() override { return {{"DIR", "The golden directory", &directory_, true}}; }

  Exit run(const Context& context) override {
    Progress progress("golden files", 0);
    return print(context, io::diff_golden(directory_, context.device, [&] { progress.advance(); }));
  }

 private:
  std::string directory_;
};

const Registered<CommandEntry> record{{"golden record", "Write golden files", make_command<GoldenRecord>}};
const Registered<CommandEntry> diff{
    {"golden diff", "Compare a device with golden files", make_command<GoldenDiff>}};

}  // namespace
}  // namespace lockstep::cli
