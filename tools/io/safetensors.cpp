#include "tools/io/safetensors.h"

#include <bit>
#include <cstring>
#include <nlohmann/json.hpp>

#include "metadata/error.h"

namespace lockstep::io {
namespace {

using Json = nlohmann::json;

static_assert(std::endian::native == std::endian::little, "tensors are mapped as they are stored");

struct TypeName {
  std::string_view name;
  DType type;
};

constexpr auto kTypeNames = std::to_array<TypeName>({{"BF16", DType::bf16},
                                                     {"F16", DType::f16},
                                                     {"F8_E4M3", DType::e4m3},
                                                     {"F32", DType::f32},
                                                     {"F64", DType::f64},
                                                     {"I32", DType::i32},
                                                     {"I64", DType::i64},
                                                     {"U8", DType::u8},
                                                     {"BOOL", DType::u8}});

constexpr size_t kLengthBytes = sizeof(uint64_t);

struct Extent {
  int64_t begin, end;
  std::string name;
  auto operator<=>(const Extent&) const = default;
};

std::vector<int64_t> sizes_in(const Json& entry, const char* field) {
  const auto found = entry.find(field);
  require(found != entry.end() && found->is_array(), "{} is missing, or is not a list", field);
  std::vector<int64_t> sizes;
  for (const Json& size : *found) {
    if (!size.is_number_unsigned() || size.get<int64_t>() < 0) {
      refuse("{} holds {}, which is not a size", field, size.is_number() ? size.dump() : size.type_name());
    }
    sizes.push_back(size.get<int64_t>());
  }
  return sizes;
}

Extent add_tensor(const std::string& name, const Json& entry, const Bytes& data, TensorFile& file) {
  const std::vector<int64_t> offsets = sizes_in(entry, "data_offsets");
  const std::vector<int64_t> sizes = sizes_in(entry, "shape");
  require(offsets.size() == 2 && offsets[0] <= offsets[1], "data_offsets is not a rising pair");
  require(offsets[1] <= std::ssize(data.view),
          "data_offsets ends at {}, but the file has {} bytes of data; is it truncated?", offsets[1],
          data.view.size());
  require(entry.contains("dtype") && entry["dtype"].is_string(), "dtype is missing, or is not a string");
  const auto& type_name = entry["dtype"].get_ref<const std::string&>();
  const auto* known = std::ranges::find(kTypeNames, type_name, &TypeName::name);
  if (known == kTypeNames.end()) {
    file.unusable[name] = fmt::format("has type {:.20}, which is not supported", type_name);
  } else if (sizes.size() > Extents::kMaxRank) {
    file.unusable[name] = fmt::format("has {} dimensions; the limit is {}", sizes.size(), Extents::kMaxRank);
  } else {
    const Extents shape(sizes);
    const int64_t bytes = byte_size(known->type, shape);
    require(bytes == offsets[1] - offsets[0], "shape {} of {} needs {} bytes, but data_offsets spans {}",
            to_string(shape), type_name, bytes, offsets[1] - offsets[0]);
    Tensor tensor = Tensor::view(const_cast<char*>(data.view.data()) + offsets[0], known->type, shape);
    tensor.owner = data.owner;
    const bool aligned = reinterpret_cast<uintptr_t>(tensor.data) % size_of(tensor.dtype) == 0;
    file.tensors[name] = aligned ? tensor : tensor.clone();
  }
  return {offsets[0], offsets[1], name};
}

void add_metadata(const Json& entries, TensorFile& file) {
  require(entries.is_object() || entries.is_null(), "it is not an object");
  for (const auto& [key, value] : entries.items()) {
    require(value.is_primitive(), "{} is an {}; it must be a string", key, value.type_name());
    file.metadata[key] = value.is_string() ? value.get<std::string>() : value.dump();
  }
}

/// The format allows no overlap, gap or tail: each would mean that the header is not this data's.
void check_coverage(std::vector<Extent> extents, int64_t size) {
  std::ranges::sort(extents);
  int64_t end = 0;
  for (const Extent& extent : extents) {
    require(extent.begin == end, "{}: data_offsets starts at {}, but the tensor before it ends at {}",
            extent.name, extent.begin, end);
    end = extent.end;
  }
  require(end == size, "the header describes {} bytes of data, but the file has {}", end, size);
}

std::string_view header_of(std::string_view bytes) {
  require(bytes.size() >= kLengthBytes, "it has {} bytes, too few for a safetensors file", bytes.size());
  uint64_t length = 0;
  std::memcpy(&length, bytes.data(), kLengthBytes);
  require(length <= bytes.size() - kLengthBytes,
          "the header length is {}, but the file has {} bytes; it is truncated, or is not safetensors",
          length, bytes.size());
  require(length <= kMaxHeaderBytes, "the header length is {}; the limit is {}", length, kMaxHeaderBytes);
  return bytes.substr(kLengthBytes, length);
}

Json parse_header(std::string_view text) {
  try {
    return Json::parse(text);
  } catch (const Json::exception& error) {
    refuse("the header is not JSON: {:.200}", error.what());
  }
}

}  // namespace

TensorFile parse_safetensors(const Bytes& bytes) {
  const std::string_view text = header_of(bytes.view);
  const Json header = parse_header(text);
  require(header.is_object(), "the header is a JSON {}; it must be an object", header.type_name());
  const Bytes data{bytes.view.substr(kLengthBytes + text.size()), bytes.owner};
  TensorFile file;
  std::vector<Extent> extents;
  for (const auto& [name, entry] : header.items()) {
    try {
      if (name == "__metadata__") {
        add_metadata(entry, file);
      } else {
        extents.push_back(add_tensor(name, entry, data, file));
      }
    } catch (const InputError& error) {
      refuse("{:.200}: {}", name, error.what());
    }
  }
  check_coverage(std::move(extents), std::ssize(data.view));
  return file;
}

TensorFile read_safetensors(const std::string& path) {
  const Bytes bytes = map_file(path);
  try {
    return parse_safetensors(bytes);
  } catch (const InputError& error) {
    refuse("{}: {}", path, error.what());
  }
}

void write_safetensors(const std::string& path, const TensorFile& file) {
  std::vector<std::pair<std::string, Tensor>> packed;
  for (const auto& [name, tensor] : file.tensors) {
    require(tensor.device == Device::cpu, "{} must be in host memory to be written", name);
    if (tensor) packed.emplace_back(name, tensor.is_contiguous() ? tensor : tensor.clone());
  }
  // Wide types go first, so that every tensor is aligned.
  std::ranges::stable_sort(packed, std::greater{},
                           [](const auto& entry) { return size_of(entry.second.dtype); });
  Json header = Json::object();
  if (!file.metadata.empty()) header["__metadata__"] = file.metadata;
  std::vector<std::string_view> pieces(2);
  int64_t offset = 0;
  for (const auto& [name, tensor] : packed) {
    Json& entry = header[name];
    entry["dtype"] = std::ranges::find(kTypeNames, tensor.dtype, &TypeName::type)->name;
    entry["shape"] = std::vector<int64_t>(tensor.shape.begin(), tensor.shape.end());
    entry["data_offsets"] = Json::array({offset, offset + tensor.bytes()});
    offset += tensor.bytes();
    pieces.emplace_back(tensor.as<char>(), tensor.bytes());
  }
  std::string text = header.dump(-1, ' ', false, Json::error_handler_t::replace);
  text.resize(round_up(text.size(), kLengthBytes), ' ');
  const uint64_t length = text.size();
  pieces[0] = {reinterpret_cast<const char*>(&length), kLengthBytes};
  pieces[1] = text;
  write_file(path, pieces);
}

}  // namespace lockstep::io
