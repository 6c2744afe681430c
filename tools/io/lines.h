// Text files, a line at a time.
#pragma once

#include <functional>
#include <string>

namespace lockstep::io {

inline constexpr size_t kMaxLineBytes = size_t{256} << 20;

/// Calls `visit` with each line of the file, or of the standard input for "-", and its place as "FILE:LINE".
/// Refuses a file that cannot be read to its end, and a line that is longer than the limit.
void for_each_line(const std::string& path,
                   const std::function<void(const std::string& line, const std::string& place)>& visit);

}  // namespace lockstep::io
