// `diff` and `shrink` on the results of kernels with planted mistakes.
#include <cmath>
#include <numbers>

#include "backend/attention.h"
#include "reference/formats.h"
#include "tests/attention/examples.h"
#include "tests/support/files.h"
#include "tests/support/test.h"
#include "tools/io/attention/case.h"

namespace lockstep::test {
namespace {

using Args = AttentionArgs;

/// With a window of 40, sinks, a soft cap and descales.
Args rich_call() {
  props::Scenario scenario = mixed_scenario();
  scenario.layer = {
      .kv_heads = 2, .group = 2, .scale = 0.2, .softcap = 4, .sinks = DType::f32, .descales = 6};
  Args args = make_call(scenario).args;
  args.window_left = 40;
  for (int head = 0; head < 4; ++head) args.sinks.as<float>()[head] = 1.0F + static_cast<float>(head);
  return args;
}

/// As another vendor's kernel would, it also rounds differently: its blocks start elsewhere.
AttentionResult foreign(Args args) {
  if (!args.query_offsets) args.key_offsets = ints({100, 90, 125});
  return attend_on(Device::cpu, args);
}

Run diff(const TempDir& dir, const AttentionResult& result, std::vector<std::string> options = {}) {
  io::write_safetensors(dir / "case", io::attention_case(rich_call(), result));
  options.insert(options.begin(), {"diff", dir / "case", "--device", "cpu"});
  return run_lockstep(options);
}

void check_cause(const AttentionResult& result, const std::string& cause) {
  const TempDir dir;
  const Run run = diff(dir, result, {"--tolerance", "4"});
  CHECK(run.status == 1);
  check_contains(run.out, "\ncause: " + cause);
}

void scale_by(const Tensor& tensor, float factor, float offset) {
  for (int64_t i = 0; i < tensor.elements(); ++i)
    tensor.as<float>()[i] = tensor.as<float>()[i] * factor + offset;
}

TEST_CASE("diff tells equal bits from rounding", "[cli]") {
  const TempDir dir;
  CHECK(diff(dir, attend_on(Device::cpu, rich_call())).status == 0);
  CHECK(diff(dir, foreign(rich_call()), {"--tolerance", "4"}).status == 0);
  const Run exact = diff(dir, foreign(rich_call()));
  CHECK(exact.status == 1);
  check_contains(exact.out, "cause: rounding");
}

TEST_CASE("diff names the usual causes", "[cli]") {
  const std::vector<std::pair<void (*)(Args&), const char*>> planted{
      {[](Args& a) { a.window_left = 41; }, "window off by one: one key too many on the left"},
      {[](Args& a) { a.window_left = 39; }, "window off by one: one key too few on the left"},
      {[](Args& a) { a.window_left = -1; }, "window ignored"},
      {[](Args& a) { a.causal = false; }, "causal mask ignored"},
      {[](Args& a) { a.query_offsets = ints({0, 0, 0}); }, "mask aligned to the top left"},
      {[](Args& a) { a.sinks = {}; }, "sink dropped"},
      {[](Args& a) { scale_by(a.sinks, 1, std::log(2.0F)); }, "sink counted twice"},
      {[](Args& a) { a.softmax_scale = 1; }, "scale missing: the scores"},
      {[](Args& a) { a.k_descale = {}; }, "scale missing: k_descale"},
      {[](Args& a) { a.softcap = 0; }, "softcap ignored"},
      {[](Args& a) { a.page_table.as<int32_t>()[18] = a.page_table.as<int32_t>()[1]; }, "wrong page: page "},
      {[](Args& a) { a.softmax_scale = -0.77; }, "none of the usual causes"},
  };
  for (const auto& [plant, cause] : planted) {
    Args args = rich_call();
    plant(args);
    check_cause(foreign(args), cause);
  }
}

TEST_CASE("diff names the base and the layout of an LSE", "[cli]") {
  const AttentionResult result = foreign(rich_call());
  check_cause({result.out, result.lse.transpose(0, 1)}, "LSE layout");
  scale_by(result.lse, std::numbers::log2e_v<float>, 0);
  check_cause(result, "LSE in base 2");
}

TEST_CASE("diff names the first and the worst row, with or without the case", "[cli]") {
  const TempDir dir;
  const AttentionResult result = attend_on(Device::cpu, rich_call());
  io::write_safetensors(dir / "right", {{{"out", result.out}}});
  result.out.as<uint16_t>()[(3 * 4 + 1) * 64] += 1;
  result.out.as<uint16_t>()[(12 * 4 + 2) * 64 + 5] += 9;
  const Run captured = diff(dir, result);
  check_contains(captured.out, "first: request 1, token 2, head 1: out is off by 1 ULPs");
  check_contains(captured.out, "worst: request 2, token 2, head 2: out is off by 9 ULPs");
  io::write_safetensors(dir / "wrong", {{{"out", result.out}}});
  const Run bare = run_lockstep({"diff", dir / "right", dir / "wrong"});
  CHECK(bare.status == 1);
  check_contains(bare.out, "worst: token 12, head 2");

  store_float(DType::bf16, result.out.data, 0, NAN);
  check_contains(diff(dir, result, {"--tolerance", "4"}).out,
                 "worst: request 0, token 0, head 0: out is off by inf");
}

TEST_CASE("a result without a kind takes the other file's", "[cli]") {
  const TempDir dir;
  io::write_safetensors(dir / "ours",
                        {{{"o", ints({1, 2})}}, {{"kind", "fused_recurrent_gated_delta_rule"}}});
  io::write_safetensors(dir / "theirs", {{{"o", ints({1, 3})}}});
  const Run run = run_lockstep({"diff", dir / "ours", dir / "theirs"});
  CHECK(run.status == 1);
  check_contains(run.out, "o: 1 of 2 differ; first at [1]: 3 against 2");
}

TEST_CASE("the page of diff keeps a file's name as text", "[cli]") {
  const TempDir dir;
  const std::string name = dir / "<img src=x>";
  io::write_safetensors(name, io::attention_case(rich_call(), foreign(rich_call())));
  CHECK(run_lockstep({"diff", name, "--html", dir / "page"}).status == 1);
  const std::string page = read_file(dir / "page");
  check_contains(page, "&#60;img src=x&#62;");
  check_contains(page, "Mask of request");
  CHECK(page.find("<img") == std::string::npos);
}

TEST_CASE("shrink cuts a captured case to one row with the same cause", "[cli]") {
  const TempDir dir;
  Args wrong = rich_call();
  ++wrong.window_left;
  io::write_safetensors(dir / "case", io::attention_case(rich_call(), foreign(wrong)));
  CHECK(run_lockstep({"shrink", dir / "case", "-o", dir / "small", "--tolerance", "4"}).status == 1);
  const io::Tensors small = io::read_safetensors(dir / "small").tensors;
  CHECK(small.at("out").shape == Extents{1, 1, 64});
  CHECK(small.at("k_cache").shape[0] <= 4);
  check_contains(run_lockstep({"diff", dir / "small", "--tolerance", "4"}).out, "cause: window off by one");

  io::write_safetensors(dir / "case", io::attention_case(rich_call(), foreign(rich_call())));
  const Run passing = run_lockstep({"shrink", dir / "case", "-o", dir / "small", "--tolerance", "4"});
  CHECK(passing.status == 0);
  check_contains(passing.out, "fails: no");
}

}  // namespace
}  // namespace lockstep::test
