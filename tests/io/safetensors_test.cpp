#include "tools/io/safetensors.h"

#include <filesystem>

#include "property_tests/random.h"
#include "tests/support/files.h"
#include "tests/support/test.h"
#include "tools/io/compare.h"

namespace lockstep::io {
namespace {

std::string with_header(const std::string& header, const std::string& data) {
  const uint64_t length = header.size();
  return std::string(reinterpret_cast<const char*>(&length), sizeof length) + header + data;
}

std::string one_tensor(const std::string& shape, const std::string& offsets,
                       const std::string& data = "12345678") {
  return with_header(R"({"t":{"dtype":"I32","shape":)" + shape + R"(,"data_offsets":)" + offsets + "}}",
                     data);
}

TEST_CASE("safetensors keep every type, views and notes", "[io]") {
  const test::TempDir dir;
  props::Rng rng(1);
  TensorFile file{.metadata = {{"note", "naïve \"text\"\n"}}};
  file.tensors["odd"] = normal_tensor(rng, DType::e4m3, {3});
  file.tensors["view"] = normal_tensor(rng, DType::bf16, {4, 6}).slice(1, 1, 4).transpose(0, 1);
  file.tensors["scalar"] = normal_tensor(rng, DType::f32, {});
  file.tensors["empty"] = Tensor::zeros(DType::f16, {0, 8});
  file.tensors["wide"] = Tensor::of(DType::i64, std::vector<int64_t>{-1, int64_t{1} << 40});
  write_safetensors(dir / "a", file);
  const TensorFile read = read_safetensors(dir / "a");
  CHECK(read.metadata == file.metadata);
  for (const auto& [name, tensor] : file.tensors)
    CHECK_FALSE(compare_bits(name, read.tensors.at(name), tensor));
}

TEST_CASE("a lying safetensors header is refused", "[io]") {
  const std::vector<std::pair<std::string, std::string>> files{
      {"", "0 bytes, too few"},
      {"not a safetensors file", "the header length is"},
      {with_header(std::string(kMaxHeaderBytes + 1, ' '), ""), "the limit is 4194304"},
      {with_header("{\"t\":", ""), "not JSON"},
      {with_header(std::string(50000, '[') + std::string(50000, ']'), ""), "must be an object"},
      {with_header(R"({"t":7})", ""), "t: data_offsets is missing"},
      {with_header(R"({"__metadata__":{"causal":[]}})", ""), "causal is an array"},
      {one_tensor("[2]", "[0,8]", "1234"), "is it truncated?"},
      {one_tensor("[2]", "[0,8]", "123456789"), "describes 8 bytes of data, but the file has 9"},
      {one_tensor("[3]", "[0,8]"), "t: shape [3] of I32 needs 12 bytes"},
      {one_tensor("[-2]", "[0,8]"), "shape holds -2"},
      {one_tensor("[2.0]", "[0,8]"), "shape holds 2.0"},
      {one_tensor("[4611686018427387906]", "[0,8]"), "is not a possible size"},
      {one_tensor("[2]", "[8,0]"), "not a rising pair"},
      {one_tensor("[2]", "[0,18446744073709551615]"), "which is not a size"},
      {one_tensor("[1]", "[4,8]"), "starts at 4"},
  };
  for (const auto& file : files) test::check_refused([&] { parse_safetensors({file.first}); }, file.second);
}

TEST_CASE("unaligned and unsupported tensors do not spoil a file", "[io]") {
  const std::string bytes = with_header(R"({"a":{"dtype":"I8","shape":[1],"data_offsets":[0,1]},
      "b":{"dtype":"I32","shape":[1],"data_offsets":[1,5],"extra":0},"__metadata__":{"n":3}})",
                                        std::string("x\7\0\0\0", 5));
  const TensorFile file = parse_safetensors({bytes});
  CHECK(file.tensors.at("b").as<int32_t>()[0] == 7);
  CHECK(file.metadata.at("n") == "3");
  test::check_contains(file.unusable.at("a"), "I8");
}

TEST_CASE("a failed write leaves nothing behind", "[io]") {
  const test::TempDir dir;
  std::filesystem::create_directory(dir / "taken");
  test::check_refused([&] { write_safetensors(dir / "taken", {}); }, "cannot write " + dir / "taken");
  test::check_refused([&] { write_safetensors(dir / "no/such", {}); }, "No such file or directory");
  CHECK(std::distance(std::filesystem::directory_iterator(dir.path()), {}) == 1);
}

TEST_CASE("bits are compared as bits, and measured in ULPs", "[io]") {
  const auto bf16 = [](const std::vector<uint16_t>& bits) {
    return Tensor::of(DType::bf16, bits).reshape({2, 2});
  };
  const auto difference =
      compare_bits("x", bf16({0x7fc0, 0x0000, 0x3f80, 0x0002}), bf16({0x7fc0, 0x8000, 0x3f80, 0x8001}));
  CHECK(to_string(difference.value_or(Difference{})) ==
        "2 of 4 differ; first at [0, 1]: 0 (0x0000) against -0 (0x8000), 1 ULPs; "
        "worst at [1, 1]: 1.83670992e-40 (0x0002) against -9.18354962e-41 (0x8001), 4 ULPs");
  test::check_refused([&] { compare_bits("x", bf16({0, 0, 0, 0}), Tensor::zeros(DType::bf16, {4})); },
                      "x is bfloat16 [2, 2] on one side");
}

}  // namespace
}  // namespace lockstep::io
