#include "property_tests/harness/runner.h"

#include "backend/device.h"
#include "tests/support/test.h"

namespace lockstep::props {
namespace {

void no_large_odd_item(Trial& trial) {
  const int count = trial.between("count", 1, 20);
  for (int i = 0; i < count; ++i) {
    const int size = trial.between("size", 0, 1000);
    const bool odd = trial.one_in("odd", 30);
    expect(size < 700 || !odd || trial.between("unrelated", 0, 50) < 0, "item {} of {} has size {}", i, count,
           size);
  }
}

TEST_CASE("a failure shrinks to the smallest case", "[harness]") {
  const Outcome outcome = run_property({.name = "items", .body = no_large_odd_item}, {});
  const Failure failure = outcome.failure.value_or(Failure{});
  CHECK(failure.message == "item 0 of 1 has size 700");
  CHECK(to_string(failure.choices) == "odd=29 size=700");
}

TEST_CASE("shrinking keeps the kind of a failure", "[harness]") {
  const auto body = [](Trial& trial) {
    const int size = trial.between("size", 0, 1 << 20);
    trial.classify(size < 10 ? "small" : "large");
    expect(false, "size {}", size);
  };
  CHECK(run_property({.name = "kinds", .body = body}, {}).failure.value_or(Failure{}).message == "size 10");
}

TEST_CASE("shrinking tries other bulk data, for a fault that few values show", "[harness]") {
  const auto body = [](Trial& trial) {
    const int count = trial.one_in("many", 2) ? 100 : 1;
    Rng rng = trial.rng("values");
    for (int i = 0; i < count; ++i) expect(rng.below(3) != 2, "one of {} values is 2", count);
  };
  for (int seed = 1; seed <= 10; ++seed) {
    const Outcome outcome = run_property({.name = "values", .body = body}, {.seed = seed});
    CHECK(outcome.failure.value_or(Failure{}).message == "one of 1 values is 2");
  }
}

TEST_CASE("a case depends only on its seed and number", "[harness]") {
  const Property property{.name = "items", .body = no_large_odd_item};
  const Failure first = run_property(property, {.seed = 5}).failure.value_or(Failure{});
  const Outcome again = run_property(property, {.seed = 5, .first = first.number, .end = first.number + 1});
  CHECK(again.failure.value_or(Failure{.original = "passed"}).original == first.original);
  CHECK(run_property(property, {.seed = 6}).failure.value_or(first).original != first.original);
}

DEVICE_TEST_CASE("a trial runs on the campaign's device", "[harness]") {
  const auto body = [&](Trial& trial) {
    trial.tag(name_of(zeros_on(trial.device(), DType::u8, {1}).device));
  };
  const Outcome outcome = run_property({.name = "device", .body = body}, {.device = device, .end = 7});
  CHECK(outcome.drawn.at({name_of(device), name_of(device)}) == 7);
}

}  // namespace
}  // namespace lockstep::props
