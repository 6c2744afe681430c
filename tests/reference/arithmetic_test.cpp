// The model of the hardware against samples recorded on an H100, and the shared functions against float64.
#include <cmath>
#include <sstream>

#include "reference/functions.h"
#include "reference/hopper/matrix_product.h"
#include "reference/hopper/model.h"
#include "reference/vector/softmax.h"
#include "tests/support/files.h"
#include "tests/support/test.h"

namespace lockstep {
namespace {

struct RecordedStep {
  DType type = DType::bf16;
  std::vector<float> a, b;
  std::vector<uint16_t> b_bits;
  uint32_t c = 0, d = 0;
};

/// A line has the instruction, then a, b, c and d in hex.
std::vector<RecordedStep> recorded_steps() {
  std::istringstream file(test::read_file(test::source_path("tests/reference/data/matrix_steps.txt")));
  std::vector<RecordedStep> steps;
  for (std::string instruction; file >> instruction;) {
    RecordedStep& step = steps.emplace_back();
    if (instruction.ends_with(".f16")) step.type = DType::f16;
    if (instruction.ends_with(".e4m3")) step.type = DType::e4m3;
    const int terms = step.type == DType::e4m3 ? 32 : 16;
    for (int i = 0; i < 2 * terms; ++i) {
      uint16_t bits = 0;
      file >> std::hex >> bits;
      (i < terms ? step.a : step.b).push_back(widen(step.type, bits));
      if (i >= terms) step.b_bits.push_back(bits);
    }
    file >> step.c >> step.d;
  }
  return steps;
}

TEST_CASE("the matrix step reproduces the recorded samples", "[reference]") {
  const std::vector<RecordedStep> steps = recorded_steps();
  REQUIRE(steps.size() == 500);
  for (const RecordedStep& step : steps) {
    CHECK(bits_of(hopper::matrix_step(step.type, step.a, step.b, float_of(step.c))) == step.d);
  }
}

TEST_CASE("the vector product reproduces the recorded samples with each instruction set", "[reference]") {
  const std::vector<RecordedStep> steps = recorded_steps();
  reference::for_each_instruction_set([&](const char* name) {
    INFO(name);
    for (const RecordedStep& step : steps) {
      if (step.type == DType::e4m3) continue;
      hopper::LeftOperand a;
      hopper::RightOperand b;
      a.resize(step.type, 1, hopper::kStepTerms);
      a.set_row(0, step.a);
      const std::vector columns(hopper::kPanel, reinterpret_cast<const char*>(step.b_bits.data()));
      b.set_columns(step.type, step.type, columns, hopper::kStepTerms);
      std::vector c(hopper::kPanel, float_of(step.c));
      hopper::multiply(a, {0, 1}, b, c.data(), hopper::kPanel);
      CHECK(bits_of(c.front()) == step.d);
      CHECK(bits_of(c.back()) == step.d);
    }
  });
}

TEST_CASE("ex2 reproduces the recorded samples", "[reference]") {
  std::istringstream file(test::read_file(test::source_path("tests/reference/data/ex2.txt")));
  int count = 0;
  for (uint32_t x = 0, y = 0; file >> std::hex >> x >> y; ++count)
    CHECK(bits_of(hopper::ex2(float_of(x))) == y);
  CHECK(count == 1072);
}

TEST_CASE("narrowing undoes widening, and rounds ties to even", "[reference]") {
  for (const DType type : {DType::bf16, DType::f16, DType::e4m3}) {
    const Format format = format_of(type);
    int wrong = 0;
    for (uint32_t bits = 0; bits + 1 < format.overflow; ++bits) {
      const float low = widen(type, bits);
      const float middle = low + (widen(type, bits + 1) - low) / 2;
      const bool right = narrow(type, low) == bits && narrow(type, -low) == (bits | format.sign_bit) &&
                         narrow(type, middle) == bits + bits % 2 &&
                         narrow(type, std::nextafter(middle, 0.0F)) == bits &&
                         narrow(type, std::nextafter(middle, INFINITY)) == bits + 1;
      wrong += right ? 0 : 1;
    }
    CHECK(wrong == 0);
  }
  CHECK(widen(DType::e4m3, 0x7e) == 448);
  CHECK(widen(DType::f16, 1) == 0x1p-24F);
  CHECK(round_to(DType::f16, 65520) == INFINITY);
  CHECK(std::isnan(round_to(DType::e4m3, 465)));
}

TEST_CASE("log is within a millionth of float64, and tanh within seven", "[reference]") {
  double worst_log = 0;
  double worst_tanh = 0;
  for (uint32_t bits = 0x00800001; bits < kInfinityBits; bits += 4099) {
    const double x = float_of(bits);
    worst_log = std::max(worst_log, std::abs(exact::log(float_of(bits)) / std::log(x) - 1));
    worst_tanh = std::max(worst_tanh, std::abs(exact::tanh(-float_of(bits)) / std::tanh(-x) - 1));
  }
  CHECK(worst_log < 1e-6);
  CHECK(worst_tanh < 7e-6);
  CHECK(bits_of(exact::log(1)) == 0);
  CHECK(exact::tanh(INFINITY) == 1);
}

DEVICE_TEST_CASE("selftest finds no difference", "[reference]") {
  const test::Run run = test::run_lockstep({"selftest", "--device", name_of(device)});
  CHECK(run.status == 0);
  test::check_contains(run.out, "differing: 0");
  test::check_contains(run.out, device == Device::cuda ? "wgmma" : "card: skipped");
}

}  // namespace
}  // namespace lockstep
