#include "metadata/transform/fields.h"

#include "metadata/error.h"

namespace lockstep {

const Tensor& tensor_field(const Fields& fields, std::string_view name) {
  static const Tensor absent;
  const Field* field = find_field(fields, name);
  if (field == nullptr) return absent;
  if (const auto* number = std::get_if<int64_t>(field))
    refuse("{} is {}; it must be an array", name, *number);
  if (const auto* text = std::get_if<std::string>(field))
    refuse("{} is \"{}\"; it must be an array", name, *text);
  return std::get<Tensor>(*field);
}

int64_t integer_field(const Fields& fields, std::string_view name, int64_t fallback) {
  const Field* field = find_field(fields, name);
  if (field == nullptr) return fallback;
  if (const auto* text = std::get_if<std::string>(field)) {
    refuse("{} is \"{}\"; it must be an integer", name, *text);
  }
  if (const auto* tensor = std::get_if<Tensor>(field)) {
    refuse("{} is an array of shape {}; it must be an integer", name, to_string(tensor->shape));
  }
  return std::get<int64_t>(*field);
}

Tensor index_tensor(const std::vector<int64_t>& values) { return Tensor::of(DType::i64, values); }

std::vector<int64_t> index_values(const Tensor& tensor) {
  if (!tensor) return {};
  const Tensor packed = tensor.is_contiguous() ? tensor : tensor.clone();
  const auto values = [&](const auto* first) {
    return std::vector<int64_t>(first, first + packed.elements());
  };
  if (tensor.dtype == DType::u8) return values(packed.as<uint8_t>());
  require(is_index(tensor.dtype), "a list of indices has type {}", name_of(tensor.dtype));
  return tensor.dtype == DType::i32 ? values(packed.as<int32_t>()) : values(packed.as<int64_t>());
}

}  // namespace lockstep
