#include "metadata/transform/binder.h"

#include "metadata/error.h"

namespace lockstep::rules {
namespace {

Input as_list(const Tensor& tensor, const char* name, int64_t size) {
  const IndexArray array = index_list(tensor, name);
  require(size == kAnySize || tensor.shape[0] == size, "{} has {} entries; it must have {}", name,
          tensor.shape[0], size);
  return {array, name, tensor.shape[0]};
}

int extent(int64_t size, const char* name) {
  require(size <= kMaxInt, "{} has an axis of size {}; it must fit in int32", name, size);
  return static_cast<int>(size);
}

Input as_matrix(const Tensor& tensor, const char* name, int64_t rows) {
  return {index_matrix(tensor, name, rows), name, extent(tensor.shape[0], name),
          extent(tensor.shape[1], name)};
}

}  // namespace

const Field* Binder::find(FieldName name) {
  if (sizing_ != nullptr) sizing_->names.push_back(name.text);
  return find_field(fields_, name);
}

const Tensor& Binder::array(FieldName name, bool required) {
  static const Tensor absent;
  const Field* field = find(name);
  require(field != nullptr || !required, "{} is missing", name.text);
  if (field == nullptr) return absent;
  const auto* found = std::get_if<Tensor>(field);
  const Tensor& tensor = found != nullptr ? *found : tensor_field(fields_, name.text);
  if (sizing_ != nullptr) return tensor;
  if (first_array_ == nullptr) {
    first_array_ = name.text;
    device_ = tensor.device;
  }
  if (tensor.device != device_) {
    refuse("{} is on {}, but {} is on {}", name.text, name_of(tensor.device), first_array_, name_of(device_));
  }
  return tensor;
}

int64_t Binder::wide_integer(FieldName name) {
  require(has(name), "{} is missing", name.text);
  return integer_field(fields_, name.text, 0);
}

std::optional<int> Binder::given_integer(FieldName name, int low, int high) {
  const Field* field = find(name);
  if (field == nullptr) return std::nullopt;
  const auto* number = std::get_if<int64_t>(field);
  const int64_t value = number != nullptr ? *number : integer_field(fields_, name.text, 0);
  require(low <= value && value <= high, "{} is {}; it must be from {} to {}", name.text, value, low, high);
  return static_cast<int>(value);
}

int Binder::integer(FieldName name, int low, int high) {
  if (const std::optional<int> value = given_integer(name, low, high)) return *value;
  refuse("{} is missing", name.text);
}

int Binder::integer_or(FieldName name, int fallback, int low, int high) {
  return given_integer(name, low, high).value_or(fallback);
}

const std::string& Binder::text(FieldName name) {
  const Field* field = find(name);
  require(field != nullptr, "{} is missing", name.text);
  require(std::holds_alternative<std::string>(*field), "{} must be a name.text", name.text);
  return std::get<std::string>(*field);
}

Variable Binder::variable(FieldName name, int fallback, int high) {
  const Field* field = find(name);
  if (field != nullptr && std::holds_alternative<Tensor>(*field)) return {lengths(name, 1)};
  return {{}, integer_or(name, fallback, 0, high)};
}

Input Binder::lengths(FieldName name, int64_t size) {
  const Tensor& tensor = array(name);
  const Input given = as_list(tensor, name.text, size);
  if (sizing_ == nullptr || tensor.device == Device::cpu) return given;
  const Tensor& twin = tensor_field(fields_, std::string(name.text) + "_cpu");
  return as_list(sizing_->copies.emplace_back(sizing_->to_host(twin ? twin : tensor)), name.text, given.rows);
}

Input Binder::list(FieldName name, int64_t size) {
  const Tensor& tensor = array(name);
  Input input = as_list(tensor, name.text, size);
  input.present = sizing_ == nullptr || tensor.device == Device::cpu;
  return input;
}

Input Binder::matrix(FieldName name, int64_t rows) {
  const Tensor& given = array(name);
  // A file cannot tell an empty matrix from an empty list.
  const bool empty = given.rank() == 1 && given.shape[0] == 0;
  return empty ? as_matrix(given.reshape({0, 0}), name.text, rows) : as_matrix(given, name.text, rows);
}

Input Binder::flat(FieldName name) {
  const Tensor& tensor = array(name);
  require(tensor.is_contiguous(), "{} must be contiguous", name.text);
  return as_list(Tensor::view(tensor.data, tensor.dtype, {tensor.elements()}), name.text, kAnySize);
}

const Tensor& Binder::bytes(FieldName name) {
  const Tensor& tensor = array(name, false);
  if (!tensor) return tensor;
  require(tensor.dtype == DType::u8, "{} has type {}; it must be uint8 or bool", name.text,
          name_of(tensor.dtype));
  require(tensor.is_contiguous(), "{} must be contiguous", name.text);
  return tensor;
}

Output Binder::view(const Tensor& tensor, const char* name, Axes axes) {
  require(is_index(tensor.dtype), "{} has type {}; it must be int32 or int64", name, name_of(tensor.dtype));
  const int rank = static_cast<int>(axes) + (steps_ ? 1 : 0);
  if (tensor.rank() != rank || (steps_ && tensor.shape[0] < *steps_)) {
    refuse("{} has shape {}; it must have {} dimension(s){}", name, to_string(tensor.shape), rank,
           steps_ ? fmt::format(", the first for {} steps", *steps_) : "");
  }
  Output out{tensor.data, name, steps_ ? tensor.strides[0] : 0, 0, 1, 1, tensor.dtype == DType::i64, true};
  if (axes != Axes::number) out.columns = extent(tensor.shape[-1], name);
  if (axes == Axes::matrix) {
    out.rows = extent(tensor.shape[-2], name);
    out.row_stride = tensor.strides[-2];
  }
  const bool overlap = out.rows > 1 && out.row_stride < out.columns;
  if (overlap || (out.columns > 1 && tensor.strides[-1] != 1)) {
    refuse("{} has strides {}; its rows must be contiguous and apart", name, to_string(tensor.strides));
  }
  output_rows_ += out.rows;
  output_entries_ += int64_t{out.rows} * out.columns;
  return out;
}

Output Binder::sized_output(const char* name, const OutputKind& kind, bool wanted) {
  // The shape's last axes grow to what the rule needs.
  std::vector<int64_t> shape(static_cast<size_t>(kind.axes), 0);
  if (steps_) shape.insert(shape.begin(), *steps_);
  sizing_->outputs.push_back({name, false, kind.dtype, Extents(shape), kind.fill});
  sizing_->names.push_back(name);
  const Tensor& given = tensor_field(fields_, name);
  const bool wide = (given ? given.dtype : kind.dtype) == DType::i64;
  return {nullptr, name,  0, 0, kind.axes == Axes::matrix ? 1 : 0, kind.axes == Axes::number ? 0 : 1,
          wide,    wanted};
}

Output Binder::given_output(FieldName name, const OutputKind& kind) {
  const Tensor& tensor = array(name, !kind.optional);
  return tensor ? view(tensor, name.text, kind.axes) : Output{nullptr, name.text, 0, 0, 0, 0, false, true};
}

int batch_size(const Input& list, int least) {
  require(least <= list.rows && list.rows <= kMaxBatch,
          "{} has {} entries; a batch has from {} to {} requests", list.name, list.rows, least, kMaxBatch);
  return static_cast<int>(list.rows);
}

}  // namespace lockstep::rules
