// The arguments in a case file: tensors by name, and scalars as JSON or Python prints them.
#pragma once

#include <optional>
#include <set>

#include "tools/io/safetensors.h"

namespace lockstep::io {

/// An argument that is missing, "None" or "null" is absent. One of the wrong form is refused by name.
class CaseReader {
 public:
  explicit CaseReader(TensorFile file) : file_(std::move(file)) {}

  /// Read-only, in host memory.
  Tensor tensor(const std::string& name);
  /// Refuses an absent tensor.
  Tensor required(const std::string& name);

  std::optional<std::string> text(const std::string& name);
  std::optional<double> real(const std::string& name);
  std::optional<int64_t> integer(const std::string& name);
  std::optional<bool> flag(const std::string& name);
  /// From "[1, 2]" or "(1, 2)".
  std::optional<std::vector<int64_t>> integers(const std::string& name);

  [[nodiscard]] bool has_tensor(const std::string& name) const;
  [[nodiscard]] bool has_scalar(const std::string& name) const;

  /// Notes an argument that cannot change the result.
  void accept(const std::string& name) { used_.insert(name); }
  /// Refuses an argument that would change the result, unless it is absent, false or 0.
  void reject(const std::string& name, const std::string& advice);
  /// The names in the file that nothing asked for.
  [[nodiscard]] std::vector<std::string> unused() const;

  [[nodiscard]] const TensorFile& file() const { return file_; }

 private:
  TensorFile file_;
  std::set<std::string> used_;
};

}  // namespace lockstep::io
