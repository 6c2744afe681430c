#include "tools/io/lines.h"

#include <array>
#include <cstdio>
#include <memory>
#include <system_error>

#include "metadata/error.h"

namespace lockstep::io {

void for_each_line(const std::string& path,
                   const std::function<void(const std::string& line, const std::string& place)>& visit) {
  const std::unique_ptr<FILE, int (*)(FILE*)> opened(path == "-" ? nullptr : std::fopen(path.c_str(), "rb"),
                                                     std::fclose);
  constexpr size_t kLongLineBytes = size_t{16} << 20;
  FILE* file = path == "-" ? stdin : opened.get();
  std::string line;
  int64_t number = 1;
  std::array<char, size_t{1} << 16> buffer{};
  do {
    const size_t size = file != nullptr ? std::fread(buffer.data(), 1, buffer.size(), file) : 0;
    if (file == nullptr || std::ferror(file) != 0)
      refuse("cannot read {}: {}", path, std::generic_category().message(errno));
    for (std::string_view rest(buffer.data(), size); !rest.empty();) {
      const std::string_view part = rest.substr(0, rest.find('\n'));
      require(line.size() + part.size() <= kMaxLineBytes, "{}:{}: the line is longer than the limit, {} MiB",
              path, number, kMaxLineBytes >> 20);
      if (line.size() > kLongLineBytes) line.reserve(kMaxLineBytes);  // Growing it would copy it many times.
      line += part;
      if (part.size() == rest.size()) break;
      rest.remove_prefix(part.size() + 1);
      visit(line, fmt::format("{}:{}", path, number++));
      line.clear();
    }
  } while (std::feof(file) == 0);
  if (!line.empty()) visit(line, fmt::format("{}:{}", path, number));
}

}  // namespace lockstep::io
