// The safetensors format.
#pragma once

#include <map>
#include <string>

#include "metadata/tensor.h"
#include "tools/io/file.h"

namespace lockstep::io {

inline constexpr size_t kMaxHeaderBytes = 4 << 20;

using Tensors = std::map<std::string, Tensor>;

struct TensorFile {
  /// In host memory. Those that were read from a file are read-only: clone one to change it.
  Tensors tensors;
  std::map<std::string, std::string> metadata;
  /// The tensors whose type or rank a Tensor cannot hold, each with the reason. Only using one is an error.
  std::map<std::string, std::string> unusable;
};

/// The tensors are views of the bytes. BOOL is read as uint8.
TensorFile parse_safetensors(const Bytes& bytes);

/// Maps the file, so that only what is used gets loaded.
TensorFile read_safetensors(const std::string& path);

/// All or nothing. Absent tensors are left out, and equal contents give equal bytes.
void write_safetensors(const std::string& path, const TensorFile& file);

}  // namespace lockstep::io
