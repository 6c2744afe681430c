#include "tools/cli/command.h"

#include "gpu/runtime.h"

namespace lockstep::cli {

std::string device_label(Device device) {
  return device == Device::cpu ? "cpu" : fmt::format("cuda ({})", gpu::device_info().name);
}

void Context::print(io::Report report) const {
  report.facts.insert(report.facts.begin(), {"device", device_label(device)});
  fmt::print("{}", json ? io::to_json(report) : io::to_text(report));
}

}  // namespace lockstep::cli
