#include "property_tests/harness/runner.h"

#include <fmt/format.h>
#include <rapidcheck/Random.h>

#include <atomic>
#include <mutex>

#include "property_tests/harness/shrink.h"

namespace lockstep::props {
namespace {

using Clock = std::chrono::steady_clock;

constexpr auto kShrinkTime = std::chrono::seconds(10);

rc::Random random_for(const Property& property, int64_t seed, int64_t number) {
  uint64_t name = 0;
  for (const char c : property.name) name = Rng(name ^ static_cast<uint8_t>(c)).next();
  return rc::Random::Key{static_cast<uint64_t>(seed), name, static_cast<uint64_t>(number), 0};
}

enum class Verdict : uint8_t { passed, discarded, failed, device_failed };

struct Attempt {
  Verdict verdict = Verdict::passed;
  std::string message;

  [[nodiscard]] bool failed() const { return verdict >= Verdict::failed; }
};

Attempt attempt(const Property& property, Trial& trial) {
  const auto noted = [&](const std::exception& error) {
    return error.what() + (trial.note().empty() ? "" : '\n' + trial.note());
  };
  try {
    property.body(trial);
    return {};
  } catch (const Discarded& error) {
    return {Verdict::discarded, error.what()};
  } catch (const DeviceError& error) {
    return {Verdict::device_failed, noted(error)};
  } catch (const std::exception& error) {
    return {Verdict::failed, noted(error)};
  }
}

void count(const Trial& trial, const Attempt& result, int64_t number, Outcome& outcome) {
  if (result.verdict == Verdict::discarded) {
    ++outcome.discarded;
    outcome.discard_reason = result.message;
  } else if (!result.failed()) {
    ++outcome.passed;
    for (auto first = trial.tags().begin(); first != trial.tags().end(); ++first) {
      for (auto second = first; second != trial.tags().end(); ++second) ++outcome.drawn[{*first, *second}];
    }
  } else if (!outcome.failure || number < outcome.failure->number) {
    outcome.failure = {number, result.message, result.message, trial.choices(), trial.saver(), trial.kind()};
  }
}

void shrink_failure(const Property& property, Device device, Failure& failure) {
  auto deadline = Clock::now() + kShrinkTime;
  shrink(failure.choices, [&](const Choices& script) -> std::optional<Choices> {
    if (Clock::now() >= deadline) return std::nullopt;
    Trial trial(device, script);
    const Attempt again = attempt(property, trial);
    if (again.verdict == Verdict::device_failed) deadline = Clock::now();
    if (!again.failed() || trial.kind() != failure.kind || !simpler(trial.choices(), failure.choices))
      return std::nullopt;
    failure = {failure.number, failure.original, again.message, trial.choices(), trial.saver(), trial.kind()};
    return failure.choices;
  });
}

}  // namespace

Outcome run_property(const Property& property, const Campaign& campaign, Outcome outcome) {
  std::mutex mutex;
  std::atomic<int64_t> next = campaign.first;
  std::atomic<bool> failed = false;
  // A failed CUDA call can spoil every later one, so that the cases which run beside it fail too.
  std::vector<int64_t> spoiled;
  // A case that was taken is always finished, so the failure that is kept does not depend on the threads.
#pragma omp parallel if (!property.exclusive)
  while (!failed && Clock::now() < campaign.deadline) {
    const int64_t number = next.fetch_add(campaign.step);
    if (number >= campaign.end) break;
    Trial trial(campaign.device, random_for(property, campaign.seed, number));
    const Attempt result = attempt(property, trial);
    const std::lock_guard lock(mutex);
    count(trial, result, number, outcome);
    if (result.failed()) failed = true;
    if (result.verdict == Verdict::device_failed) spoiled.push_back(number);
    if (campaign.on_case) campaign.on_case();
  }
  if (!outcome.failure) return outcome;
  if (spoiled.size() > 1) {
    outcome.failure->message = outcome.failure->original += fmt::format(
        "\nthe cause may be any of cases {}, which ran together; OMP_NUM_THREADS=1 runs one at a time",
        fmt::join(spoiled, ", "));
  }
  if (campaign.on_failure) campaign.on_failure(outcome.failure->original);
  if (spoiled.empty()) shrink_failure(property, campaign.device, *outcome.failure);
  return outcome;
}

std::string to_string(const Choices& choices) {
  std::vector<std::string> parts;
  for (const auto& [name, values] : choices) {
    if (std::ranges::any_of(values, [](int value) { return value != 0; })) {
      parts.push_back(fmt::format("{}={}", name, fmt::join(values, ",")));
    }
  }
  return fmt::format("{}", fmt::join(parts, " "));
}

}  // namespace lockstep::props
