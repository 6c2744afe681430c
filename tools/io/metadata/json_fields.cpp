#include "tools/io/metadata/json_fields.h"

#include <cmath>
#include <nlohmann/json.hpp>

#include "metadata/error.h"

namespace lockstep::io {
namespace {

std::string shown(const Json& value) {
  constexpr size_t kLongest = 40;
  if (value.is_structured()) return value.is_array() ? "a list" : "an object";
  const std::string text = value.dump(-1, ' ', true);
  return text.size() > kLongest ? text.substr(0, kLongest) + "..." : text;
}

struct ArrayReader {
  std::string name;
  int64_t low = INT64_MIN, high = INT64_MAX;
  std::vector<int64_t> shape, index, values;

  [[noreturn]] void fail(const std::string& what) const {
    std::string place = name;
    for (const int64_t i : index) place += fmt::format("[{}]", i);
    refuse("{} {}", place, what);
  }

  void read(const Json& value) {
    if (index.size() == shape.size()) {
      const std::optional<int64_t> number = integer_of(value);
      if (!number) fail(fmt::format("is {}; it must be an integer", shown(value)));
      if (*number < low || *number > high)
        fail(fmt::format("is {}; it must be from {} to {}", *number, low, high));
      values.push_back(*number);
      return;
    }
    const int64_t size = shape[index.size()];
    if (!value.is_array()) fail(fmt::format("is {}; it must be a list, as the first row is", shown(value)));
    if (std::ssize(value) != size)
      fail(fmt::format("has {} entries, but the first row has {}", value.size(), size));
    index.push_back(0);
    for (const Json& element : value) {
      read(element);
      ++index.back();
    }
    index.pop_back();
  }
};

template <class T>
Tensor narrowed(DType dtype, const std::vector<int64_t>& values) {
  return Tensor::of(dtype, std::vector<T>(values.begin(), values.end()));
}

/// int32 where the values allow it, as an engine's arrays are.
Tensor read_array(const std::string& name, const Json& value) {
  ArrayReader reader{name};
  const bool is_mask = name == "custom_mask";
  if (is_mask) reader = {name, 0, 1};
  if (name == "req_to_token") reader = {name, INT32_MIN, INT32_MAX};
  for (const Json* level = &value; level->is_array(); level = &level->front()) {
    if (reader.shape.size() == Extents::kMaxRank) reader.fail("is nested too deeply");
    reader.shape.push_back(std::ssize(*level));
    if (level->empty()) break;
  }
  reader.read(value);
  const Extents shape(reader.shape);
  if (is_mask) return narrowed<uint8_t>(DType::u8, reader.values).reshape(shape);
  const bool fits = std::ranges::all_of(reader.values, [](int64_t v) { return std::in_range<int32_t>(v); });
  return (fits ? narrowed<int32_t>(DType::i32, reader.values) : index_tensor(reader.values)).reshape(shape);
}

Field read_field(const std::string& name, const Json& value) {
  if (value.is_null()) return Tensor();
  if (value.is_array()) return read_array(name, value);
  if (value.is_string()) return value.get<std::string>();
  const std::optional<int64_t> number = integer_of(value);
  require(number.has_value(), "{} is {}; it must be an integer or a list of them", name, shown(value));
  return *number;
}

Json nested(const Extents& shape, int axis, const int64_t*& next) {
  if (axis == shape.rank()) return *next++;
  Json list = Json::array();
  for (int64_t i = 0; i < shape[axis]; ++i) list.push_back(nested(shape, axis + 1, next));
  return list;
}

}  // namespace

std::optional<int64_t> integer_of(const Json& value) {
  if (value.is_boolean()) return value.get<bool>() ? 1 : 0;
  if (value.is_number_unsigned() && value.get<uint64_t>() > INT64_MAX) return std::nullopt;
  if (value.is_number_integer()) return value.get<int64_t>();
  if (!value.is_number_float()) return std::nullopt;
  const auto real = value.get<double>();
  if (real != std::trunc(real) || std::abs(real) > 0x1p53) return std::nullopt;
  return static_cast<int64_t>(real);
}

void JsonFields::add(const Json& object, const std::string& prefix) {
  constexpr int kDeepest = 3;
  for (const auto& [key, value] : object.items()) {
    const std::string name = prefix + key;
    if (value.is_object() && std::ranges::count(name, '.') < kDeepest) add(value, name + '.');
    try {
      fields[name] = read_field(name, value);
    } catch (const InputError& error) {
      problems[name] = error.what();
      fields[name] = std::string();
    }
  }
}

void JsonFields::explain(const std::function<void()>& action) const {
  try {
    action();
  } catch (const InputError& error) {
    const std::string_view message = error.what();
    const auto problem = problems.find(std::string(message.substr(0, message.find(' '))));
    if (problem == problems.end()) throw;
    throw InputError(problem->second);
  }
}

JsonFields input_fields(const Json& in) {
  require(in.is_object(), "\"in\" holds {}; it must be an object", shown(in));
  JsonFields read;
  read.add(in);
  for (const char* group : {"config", "batch"}) {
    if (!in.contains(group)) continue;
    require(in[group].is_object(), "{} is {}; it must be an object", group, shown(in[group]));
    read.add(in[group]);
  }
  return read;
}

Json to_json(const Tensor& tensor) {
  if (!tensor) return nullptr;
  const std::vector<int64_t> values = index_values(tensor);
  const int64_t* next = values.data();
  return nested(tensor.shape, 0, next);
}

}  // namespace lockstep::io
