// `lockstep metadata`.
#include <cstdio>

#include "metadata/error.h"
#include "tools/cli/command.h"
#include "tools/io/metadata/transform_case.h"

namespace lockstep::cli {
namespace {

class Metadata : public Command {
 public:
  std::vector<Option> options() override {
    return {{"FILE", R"(Files with an {"op", "in"} object on each line, or - for the standard input)",
             &paths_, true}};
  }

  /// Standard output has the results alone, and only once every case has run. The report goes to stderr.
  Exit run(const Context& context) override {
    std::string lines;
    int64_t cases = 0;
    int64_t compared = 0;
    int64_t differing = 0;
    io::Table differences{"differences", {"case", "difference"}};
    std::vector<std::string> ignored;
    for (const std::string& path : paths_) {
      io::for_each_case(path, [&](const io::TransformCase& one, const std::string& place) {
        const io::TransformCase::Result result = one.run(context.device);
        lines += result.line + '\n';
        ++cases;
        compared += one.has_out() ? 1 : 0;
        differing += result.differences.empty() ? 0 : 1;
        for (const std::string& difference : result.differences)
          differences.rows.push_back({place, difference});
        for (const std::string& name : result.ignored) {
          if (std::ranges::find(ignored, name) == ignored.end()) ignored.push_back(name);
        }
      });
    }
    io::Report report{{{"device", device_label(context.device)},
                       {"cases", cases},
                       {"compared", compared},
                       {"differing", differing}}};
    if (differing > 0) report.tables.push_back(differences);
    report.add_list("ignored", ignored);
    fmt::print("{}", lines);
    require(std::fflush(stdout) == 0, "cannot write the results: {}", std::generic_category().message(errno));
    fmt::print(stderr, "{}", context.json ? io::to_json(report) : io::to_text(report));
    return differing > 0 ? Exit::found : Exit::ok;
  }

 private:
  std::vector<std::string> paths_;
};

const Registered<CommandEntry> entry{
    {"metadata", "Run metadata transforms, and compare with recorded outputs", make_command<Metadata>}};

}  // namespace
}  // namespace lockstep::cli
