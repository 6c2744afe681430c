// `run`, `golden`, `check` and `explain`, as a user calls them.
#include <fmt/core.h>

#include <filesystem>
#include <fstream>

#include "backend/attention.h"
#include "tests/attention/examples.h"
#include "tests/support/files.h"
#include "tests/support/test.h"
#include "tools/io/attention/case.h"

namespace lockstep::test {
namespace {

namespace fs = std::filesystem;

AttentionResult read_result(const std::string& path) {
  const io::Tensors tensors = io::read_safetensors(path).tensors;
  return {tensors.at("out"), tensors.at("lse")};
}

void check_bad_input(const std::vector<std::string>& arguments, const std::string& part) {
  const Run run = run_lockstep(arguments);
  CHECK(run.status == 2);
  check_contains(run.err, part);
}

DEVICE_TEST_CASE("run computes a case and names what it ignored", "[cli]") {
  const TempDir dir;
  const AttentionArgs args = make_call(mixed_scenario()).args;
  io::TensorFile file = io::attention_case(args);
  file.metadata["layer"] = "7";
  io::write_safetensors(dir / "case", file);
  const Run run = run_lockstep({"run", dir / "case", "-o", dir / "result", "--device", name_of(device)});
  REQUIRE(run.status == 0);
  check_contains(run.out, std::string("device: ") + name_of(device));
  check_contains(run.out, "ignored: layer\n");
  CHECK_SAME_BITS(read_result(dir / "result"), attend_on(Device::cpu, args));
}

DEVICE_TEST_CASE("run reads little of an 8 GiB cache dump", "[cli]") {
  const TempDir dir;
  constexpr int64_t kCacheBytes = int64_t{1} << 32;
  std::string header = fmt::format(R"({{"page_table":{{"dtype":"I32","shape":[1,1],"data_offsets":[0,4]}},
      "q":{{"dtype":"BF16","shape":[1,1,1,64],"data_offsets":[4,132]}},
      "k_cache":{{"dtype":"BF16","shape":[524288,64,1,64],"data_offsets":[132,{0}]}},
      "v_cache":{{"dtype":"BF16","shape":[524288,64,1,64],"data_offsets":[{0},{1}]}},
      "__metadata__":{{"cache_seqlens":"64"}}}})",
                                   132 + kCacheBytes, 132 + 2 * kCacheBytes);
  header.resize(1024, ' ');
  {
    std::ofstream sparse(dir / "case", std::ios::binary);
    sparse << std::string("\0\4\0\0\0\0\0\0", 8) << header << std::string("\xff\xff\7\0", 4);
    sparse.seekp(8 + 1024 + 132 + 2 * kCacheBytes - 128)
        << "\x80\x43" << std::string(126, '\0');  // 256, in the last slot.
  }
  const Run run = run_lockstep({"run", dir / "case", "-o", dir / "result", "--device", name_of(device)});
  REQUIRE(run.status == 0);
  CHECK(outputs_of(read_result(dir / "result")) == std::vector<float>{4});
  CHECK(run.peak_bytes < int64_t{1} << 30);
}

TEST_CASE("bad input exits with 2 and leaves no file", "[cli]") {
  const TempDir dir;
  const AttentionArgs args = counting_call(1, 4);
  io::write_safetensors(dir / "good", io::attention_case(args));
  args.page_table.as<int32_t>()[2] = 99;
  io::write_safetensors(dir / "bad", io::attention_case(args));
  write_file(dir / "short", read_file(dir / "bad").substr(0, 700));
  check_bad_input({"run", dir / "bad", "-o", dir / "out"}, "page_table[0][2] is 99");
  check_bad_input({"run", dir / "short", "-o", dir / "out"}, "truncated");
  check_bad_input({"run", dir / "none", "-o", dir / "out"}, "No such file");
  check_bad_input({"run", dir.path(), "-o", dir / "out"}, "not a regular file");
  check_bad_input({"run", dir / "good", "-o", dir / "good"}, "would replace the input");
  check_bad_input({"run", dir / "good", "-o", dir / "out", "--device", "tpu"}, "tpu");
  if (!gpu::available())
    check_bad_input({"run", dir / "good", "-o", dir / "out", "--device", "cuda"}, gpu::unusable_reason());
  check_bad_input({"diff", dir / "good"}, "holds no output");
  check_bad_input({"explain", dir / "good", "--head", "1"}, "--head is 1");
  check_bad_input({"golden", "diff", dir.path()}, "manifest.json");
  check_bad_input({"golden", "record", dir / "out", dir / "bad", "--device", "cpu"},
                  "bad.safetensors: page_table[0][2] is 99");
  check_bad_input({"check", "--cases", "0"}, "--cases is 0");
  check_bad_input({"check", "--shard", "3/2"}, "--shard is '3/2'");
  check_bad_input({"check", "nonsense"}, "no property 'nonsense'");
  check_bad_input({"check", "attention/gpu", "--device", "cpu"}, "nothing was checked");
  check_bad_input({"check", "--subject-fd", "99"}, "--subject-fd is 99");
  check_bad_input({}, "Usage");
  CHECK(std::distance(fs::directory_iterator(dir.path()), {}) == 3);
}

DEVICE_TEST_CASE("the CPU reproduces what golden record wrote", "[cli]") {
  const TempDir dir;
  REQUIRE(run_lockstep({"golden", "record", dir / "golden", "--device", name_of(device)}).status == 0);
  const Run run = run_lockstep({"golden", "diff", dir / "golden", "--device", "cpu", "--json"});
  CHECK(run.status == 0);
  check_contains(run.out, R"("case": "attention-mla")");
  check_contains(run.out, R"("differing": 0)");
}

TEST_CASE("shards divide a seed's cases, and JUnit shows skips", "[cli]") {
  const TempDir dir;
  for (const auto& [shard, cases] : {std::pair("1/3", 3), std::pair("2/3", 3), std::pair("3/3", 4)}) {
    const Run run = run_lockstep({"check", "attention/oracle", "attention/gpu", "--cases", "10", "--shard",
                                  shard, "--junit", dir / "junit", "--device", "cpu"});
    CHECK(run.status == 0);
    check_contains(run.out, fmt::format("\ncases: {}\n", cases));
  }
  check_contains(read_file(dir / "junit"), R"(tests="2" failures="0" skipped="1")");
}

TEST_CASE("check draws every valid pair of variants", "[cli]") {
  const Run run = run_lockstep({"check", "attention/oracle", "--cases", "600", "--device", "cpu", "--json"});
  CHECK(run.status == 0);
  check_contains(run.out, R"("first": "mla",)");
  CHECK(run.out.find(R"("cases": 0)") == std::string::npos);
}

TEST_CASE("explain shows a row's keys, weights and steps", "[cli]") {
  const TempDir dir;
  AttentionArgs args = counting_call(2, 7, 4);
  args.window_left = 3;
  io::write_safetensors(dir / "case", io::attention_case(args));
  const Run run = run_lockstep({"explain", dir / "case", "--columns", "1"});
  CHECK(run.status == 0);
  check_contains(run.out, "  3          7         1\n  4-6        0-2       0\n");
  check_contains(run.out, "0.25\n");
  check_contains(run.out, "4  40800000  41900000\n");  // The sum is 4, and 3 + 4 + 5 + 6 is 18.
  check_contains(run.out, "out: 4.5\nout_bits: 4090\n");
}

}  // namespace
}  // namespace lockstep::test
