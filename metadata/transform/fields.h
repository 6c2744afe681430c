// The named inputs and outputs of a metadata transform. Names are SGLang's; docs/metadata.md lists them.
#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <variant>
#include <vector>

#include "metadata/tensor.h"

namespace lockstep {

/// An integer or flag, a forward mode's name, or an array. An absent Tensor is like no field at all.
using Field = std::variant<int64_t, std::string, Tensor>;

struct NameHash {
  using is_transparent = void;
  size_t operator()(std::string_view name) const { return std::hash<std::string_view>{}(name); }
};

using Fields = std::unordered_map<std::string, Field, NameHash, std::equal_to<>>;

/// Null if the field is missing or an absent Tensor.
const Field* find_field(const Fields& fields, std::string_view name);

/// The field's array, or an absent one. Refuses a field of another kind.
const Tensor& tensor_field(const Fields& fields, std::string_view name);

/// The field's integer, or `fallback`. Refuses a field of another kind.
int64_t integer_field(const Fields& fields, std::string_view name, int64_t fallback);

/// A host list of int64, for brevity where fields are written out.
Tensor index_tensor(const std::vector<int64_t>& values);

/// The entries of a host tensor of int32, int64 or uint8, in row-major order.
std::vector<int64_t> index_values(const Tensor& tensor);

/// What to allocate for one output.
struct OutputLayout {
  const char* name = nullptr;
  bool present = false;  ///< False if this batch does not produce it.
  DType dtype = DType::i32;
  Extents shape;  ///< A single number, such as max_seq_len_k, has no axes.
  int fill = 0;   ///< What every entry must hold before the first run.
};

}  // namespace lockstep
