// Progress of long work, on stderr.
#pragma once

#include <chrono>
#include <cstdint>
#include <mutex>
#include <string>

namespace lockstep::cli {

/// Silent for short work. It redraws one line on a terminal, and writes a line now and then to a log.
class Progress {
 public:
  /// `total` is 0 if it is not known.
  Progress(std::string label, int64_t total);
  ~Progress();
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;

  /// Any thread may call this.
  void advance(int64_t steps = 1);

 private:
  std::string label_;
  int64_t total_;
  int64_t done_ = 0;
  bool terminal_;
  bool shown_ = false;
  std::chrono::steady_clock::time_point due_;
  std::mutex mutex_;
};

}  // namespace lockstep::cli
