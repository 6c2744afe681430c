#include "tools/cli/progress.h"

#include <fmt/core.h>
#include <unistd.h>

#include <cstdio>

namespace lockstep::cli {
namespace {

std::chrono::steady_clock::time_point next_due(bool terminal) {
  return std::chrono::steady_clock::now() + std::chrono::milliseconds(terminal ? 200 : 3000);
}

}  // namespace

Progress::Progress(std::string label, int64_t total)
    : label_(std::move(label)),
      total_(total),
      terminal_(isatty(STDERR_FILENO) != 0),
      due_(next_due(terminal_)) {}

Progress::~Progress() {
  if (shown_ && terminal_) std::fputs("\r\033[K", stderr);
}

void Progress::advance(int64_t steps) {
  const std::lock_guard lock(mutex_);
  done_ += steps;
  if (std::chrono::steady_clock::now() < due_) return;
  due_ = next_due(terminal_);
  shown_ = true;
  const std::string of = total_ > 0 ? fmt::format(" of {}", total_) : "";
  fmt::print(stderr, "{}{}: {}{}{}", terminal_ ? "\r" : "", label_, done_, of, terminal_ ? "\033[K" : "\n");
}

}  // namespace lockstep::cli
