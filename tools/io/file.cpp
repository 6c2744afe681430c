#include "tools/io/file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstdio>
#include <filesystem>
#include <system_error>

#include "metadata/error.h"

namespace lockstep::io {
namespace {

namespace fs = std::filesystem;

[[noreturn]] void refuse_file(const char* doing, const std::string& path, int error) {
  refuse("cannot {} {}: {}", doing, path, std::generic_category().message(error));
}

struct Descriptor {
  int number;
  ~Descriptor() {
    if (number >= 0) close(number);
  }
};

/// Returns the error number, or 0.
int write_pieces(const std::string& path, const std::vector<std::string_view>& pieces) {
  const Descriptor file{open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666)};
  if (file.number < 0) return errno;
  for (std::string_view rest : pieces) {
    while (!rest.empty()) {
      const ssize_t written = write(file.number, rest.data(), rest.size());
      if (written < 0 && errno != EINTR) return errno;
      if (written > 0) rest.remove_prefix(written);
    }
  }
  return 0;
}

}  // namespace

Bytes map_file(const std::string& path) {
  const Descriptor file{open(path.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC)};
  struct stat status{};
  if (file.number < 0 || fstat(file.number, &status) != 0) refuse_file("read", path, errno);
  require(S_ISREG(status.st_mode), "cannot read {}: it is not a regular file", path);
  const size_t size = status.st_size;
  if (size == 0) return {};
  void* memory = mmap(nullptr, size, PROT_READ, MAP_SHARED, file.number, 0);
  if (memory == MAP_FAILED) refuse_file("map", path, errno);
  return {{static_cast<const char*>(memory), size}, {memory, [size](void* start) { munmap(start, size); }}};
}

void write_file(const std::string& path, const std::vector<std::string_view>& pieces) {
  std::error_code unknown;
  int error = 0;
  if (fs::is_other(path, unknown)) {  // A device or a pipe must not be replaced.
    error = write_pieces(path, pieces);
  } else {
    const std::string target = fs::exists(path, unknown) ? fs::canonical(path).string() : path;
    const std::string partial = fmt::format("{}.{}.partial", target, getpid());
    error = write_pieces(partial, pieces);
    if (error == 0 && std::rename(partial.c_str(), target.c_str()) != 0) error = errno;
    if (error != 0) std::remove(partial.c_str());
  }
  if (error != 0) refuse_file("write", path, error);
}

void require_distinct(const std::string& output, const std::string& input) {
  std::error_code unknown;
  require(!fs::equivalent(output, input, unknown), "the output, {}, would replace the input", output);
}

}  // namespace lockstep::io
