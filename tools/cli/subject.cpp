#include "tools/cli/subject.h"

#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include <filesystem>

#include "tools/debug/verdict.h"
#include "tools/io/attention/case.h"

namespace lockstep::cli {
namespace {

namespace fs = std::filesystem;

class Connection {
 public:
  explicit Connection(int socket)
      : socket_(socket), directory_(fs::temp_directory_path() / "lockstep-XXXXXX") {
    require(mkdtemp(directory_.data()) != nullptr, "cannot create {}", directory_);
  }
  ~Connection() {
    std::error_code ignored;
    fs::remove_all(directory_, ignored);
  }
  Connection(const Connection&) = delete;
  Connection& operator=(const Connection&) = delete;

  [[nodiscard]] AttentionResult call(const AttentionArgs& args) const {
    const std::string path = directory_ + "/call.safetensors";
    io::write_safetensors(path, io::attention_case(args));
    const std::string answer = exchange(path + '\n');
    if (answer.starts_with("unsupported")) throw props::Discarded(answer);
    props::expect(answer == "ok", "the function answered: {}", answer);
    io::CaseReader reader(io::read_safetensors(path));
    return debug::shaped_like({reader.tensor("out"), reader.tensor("lse")}, result_layout(args));
  }

 private:
  /// A lost function is a lost device: no later call can work.
  [[nodiscard]] std::string exchange(const std::string& line) const {
    std::string answer;
    const bool sent = send(socket_, line.data(), line.size(), MSG_NOSIGNAL) == std::ssize(line);
    for (char c = 0; sent && read(socket_, &c, 1) == 1; answer += c) {
      if (c == '\n') return answer;
    }
    throw DeviceError("the function under test closed its connection");
  }

  int socket_;
  std::string directory_;
};

}  // namespace

Option subject_option(int64_t& descriptor) {
  return {"--subject-fd", "Test the attention function behind this inherited socket, instead of Lockstep",
          &descriptor};
}

props::AttentionFunction subject_on(int64_t descriptor) {
  struct stat status{};
  require(descriptor <= INT32_MAX && fstat(static_cast<int>(descriptor), &status) == 0 &&
              S_ISSOCK(status.st_mode),
          "--subject-fd is {}, which is not an open socket", descriptor);
  return [connection = std::make_shared<Connection>(descriptor)](const AttentionArgs& args) {
    return connection->call(args);
  };
}

}  // namespace lockstep::cli
