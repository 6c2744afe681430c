// The named inputs and outputs of a metadata transform. Names are SGLang's; docs/metadata.md lists them.
#pragma once

#include <bit>
#include <concepts>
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

/// Unlike std::hash, the compiler can work it out.
constexpr uint32_t hash_of_name(std::string_view name) {
  uint64_t hash = 0;
  for (const char letter : name) hash = std::rotl(hash, 7) + static_cast<uint8_t>(letter);
  return static_cast<uint32_t>(hash * 0x9e3779b97f4a7c15 >> 32);
}

/// A literal name with its hash. A call looks up some fifty of these before it can launch a kernel.
struct FieldName {
  const char* text;
  uint32_t size, hash;

  consteval FieldName(const char* literal)
      : text(literal), size(std::string_view(literal).size()), hash(hash_of_name(literal)) {}

  friend bool operator==(FieldName name, const std::string& key) {
    return std::string_view(name.text, name.size) == key;
  }
};

struct NameHash {
  using is_transparent = void;
  size_t operator()(std::string_view name) const { return hash_of_name(name); }
  template <std::same_as<FieldName> Name>
  size_t operator()(Name name) const {
    return name.hash;
  }
};

using Fields = std::unordered_map<std::string, Field, NameHash, std::equal_to<>>;

/// Null if the field is missing or an absent Tensor.
template <class Name>
const Field* find_field(const Fields& fields, const Name& name) {
  const auto found = fields.find(name);
  if (found == fields.end()) return nullptr;
  const auto* tensor = std::get_if<Tensor>(&found->second);
  return tensor != nullptr && !tensor->present ? nullptr : &found->second;
}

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
