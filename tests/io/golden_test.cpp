#include "tools/io/golden.h"

#include <filesystem>

#include "tests/attention/examples.h"
#include "tests/support/files.h"
#include "tests/support/test.h"
#include "tools/io/attention/case.h"

namespace lockstep::io {
namespace {

namespace fs = std::filesystem;

/// Gives an output that a test can change, as a fault in the product would.
int32_t drift = 0;
const Registered<CaseKind> drifting{
    {"drifting", {"value"}, [](CaseReader&, Device) { return Tensors{{"value", test::ints({drift})}}; }}};

struct Recorded {
  Recorded() { record({{"a", attention_case(test::counting_call(2, 5))}, {"b", new_case("drifting")}}); }
  ~Recorded() { drift = 0; }

  std::vector<GoldenEntry> record(const Cases& cases) const {
    return record_golden(dir.path(), cases, Device::cpu, [] {});
  }
  std::vector<GoldenEntry> diff() const {
    return diff_golden(dir.path(), Device::cpu, [] {});
  }
  void check_refused(const std::string& part) const {
    test::check_refused([&] { diff(); }, part);
  }

  test::TempDir dir;
  std::string a = dir / "a.safetensors";
};

TEST_CASE("a golden file states its versions and card", "[golden]") {
  const Recorded golden;
  const TensorFile file = read_safetensors(golden.a);
  CHECK(file.metadata.at("format_version") == "1");
  CHECK(file.metadata.contains("arithmetic_version"));
  CHECK(file.metadata.at("card") == "cpu");
  CHECK(test::outputs_of({file.tensors.at("out"), file.tensors.at("lse")}) == std::vector<float>{1.5, 2});
  CHECK(golden.diff().at(0).differences.empty());
}

TEST_CASE("recording cannot hide a difference", "[golden]") {
  const Recorded golden;
  const std::string before = test::read_file(golden.dir / "b.safetensors");
  drift = 3;
  test::check_contains(golden.diff().at(1).differences.at(0),
                       "value: 1 of 1 differ; first at [0]: 3 against 0");
  CHECK(golden.record({{"c", new_case("drifting")}}).at(1).differences.size() == 1);
  CHECK(test::read_file(golden.dir / "b.safetensors") == before);
  CHECK_FALSE(fs::exists(golden.dir / "c.safetensors"));
}

TEST_CASE("a file of another arithmetic is recorded again from its own inputs", "[golden]") {
  const Recorded golden;
  const std::string before = test::read_file(golden.a);
  TensorFile old = read_safetensors(golden.a);
  old.metadata["arithmetic_version"] = "0";
  old.tensors["lse"] = Tensor::zeros(DType::f32, {1, 2});
  write_safetensors(golden.a, old);
  CHECK(golden.record({}).at(0).recorded);
  CHECK(test::read_file(golden.a) == before);
}

TEST_CASE("a manifest alone can check a case's outputs", "[golden]") {
  const Recorded golden;
  const Listing listing = parse_manifest(test::read_file(golden.dir / "manifest.json"), "manifest").at("b");
  CHECK(reproduces(new_case("drifting"), listing, Device::cpu));
  drift = 1;
  CHECK_FALSE(reproduces(new_case("drifting"), listing, Device::cpu));
}

TEST_CASE("an interrupted recording leaves the old files whole", "[golden]") {
  const Recorded golden;
  const auto interrupt = [cases = 0]() mutable {
    if (++cases == 3) throw std::runtime_error("interrupted");
  };
  CHECK_THROWS(record_golden(golden.dir.path(), {{"0", new_case("drifting")}}, Device::cpu, interrupt));
  CHECK(golden.diff().size() == 2);
}

TEST_CASE("a damaged golden directory never passes", "[golden]") {
  const Recorded golden;
  const std::string whole = test::read_file(golden.a);
  std::string flipped = whole;
  flipped.back() ^= 1;
  test::write_file(golden.a, flipped);
  golden.check_refused("a.safetensors: the file is corrupt");
  test::write_file(golden.a, whole.substr(0, whole.size() - 1));
  golden.check_refused("truncated");
  test::write_file(golden.a, test::read_file(golden.dir / "b.safetensors"));
  golden.check_refused("is not the file that the manifest lists");
  fs::remove(golden.a);
  golden.check_refused("a.safetensors is in the manifest, but is missing");
  test::write_file(golden.a, whole);
  test::write_file(golden.dir / "stray.safetensors", whole);
  golden.check_refused("stray.safetensors is not in the manifest");
  test::write_file(golden.dir / "manifest.json", R"({"format_version": 1, "cases": {}})");
  golden.check_refused("lists no case");
  test::write_file(golden.dir / "manifest.json", "");
  golden.check_refused("is not a manifest");
  fs::remove_all(golden.dir.path());
  golden.check_refused("manifest.json: No such file or directory");
}

}  // namespace
}  // namespace lockstep::io
