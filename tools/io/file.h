// Whole files: read by mapping, and written all or nothing.
#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace lockstep::io {

/// Read-only bytes that live as long as `owner` does.
struct Bytes {
  std::string_view view;
  std::shared_ptr<void> owner;
};

/// Only the parts that are touched are read from disk.
Bytes map_file(const std::string& path);

/// Writes the pieces beside `path` and renames the result, so that `path` is never partly written.
void write_file(const std::string& path, const std::vector<std::string_view>& pieces);

/// Refuses an output that would replace an input.
void require_distinct(const std::string& output, const std::string& input);

}  // namespace lockstep::io
