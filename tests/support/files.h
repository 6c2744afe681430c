// Files and the `lockstep` program, for tests.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace lockstep::test {

/// A path in the source tree. The environment variable LOCKSTEP_SOURCE_DIR says where a moved tree is.
std::string source_path(const std::string& relative);

/// A new directory, which is removed with this object. Its name holds a space and an accent.
class TempDir {
 public:
  TempDir();
  ~TempDir();
  TempDir(const TempDir&) = delete;
  TempDir& operator=(const TempDir&) = delete;

  [[nodiscard]] const std::string& path() const { return path_; }
  std::string operator/(const std::string& name) const { return path_ + '/' + name; }

 private:
  std::string path_;
};

std::string read_file(const std::string& path);
void write_file(const std::string& path, const std::string& contents);

struct Run {
  int status = 0;  ///< The exit status, or 128 + the signal.
  std::string out, err;
  int64_t peak_bytes = 0;  ///< Of resident memory.
};

/// Runs the `lockstep` that lies beside the test program.
Run run_lockstep(const std::vector<std::string>& arguments);

}  // namespace lockstep::test
