// Files of recorded transforms: one {"op", "in", "out"} object on each line.
#pragma once

#include <memory>

#include "tools/io/metadata/json_fields.h"

namespace lockstep::io {

class TransformCase {
 public:
  /// Refuses a line that is no such object. "out" may be missing or null.
  explicit TransformCase(const std::string& line);

  /// Without any "_replay".
  [[nodiscard]] std::string op() const;
  [[nodiscard]] bool is_replay() const;
  [[nodiscard]] bool has_out() const;

  /// The fields of the call, or of each replay.
  [[nodiscard]] std::vector<JsonFields> inputs() const;
  /// The same for "out".
  [[nodiscard]] std::vector<JsonFields> recorded() const;

  struct Result {
    std::string line;                      ///< {"op", "out"}.
    std::vector<std::string> differences;  ///< From the recorded "out": the first in each of its fields.
    std::vector<std::string> ignored;      ///< Fields of "out" that the op does not have.
  };
  [[nodiscard]] Result run(Device device) const;

 private:
  std::shared_ptr<const Json> case_;
};

/// Calls `visit` for each case of the file, or of the standard input for "-", with its place as "FILE:LINE".
/// An InputError from it gets that place in front. Refuses a file with no case.
void for_each_case(const std::string& path,
                   const std::function<void(const TransformCase&, const std::string&)>& visit);

}  // namespace lockstep::io
