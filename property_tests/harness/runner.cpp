#include "property_tests/harness/runner.h"

#include <fmt/format.h>
#include <rapidcheck/Random.h>

#include <atomic>
#include <mutex>

#include "property_tests/harness/shrink.h"

namespace lockstep::props {
namespace {

rc::Random random_for(const Property& property, int64_t seed, int64_t number) {
  uint64_t name = 0;
  for (const char c : property.name) name = Rng(name ^ static_cast<uint8_t>(c)).next();
  return rc::Random::Key{static_cast<uint64_t>(seed), name, static_cast<uint64_t>(number), 0};
}

/// Runs the body. A failed CUDA call can spoil every later one, so such a failure is not worth shrinking.
std::optional<Failure> attempt(const Property& property, Trial& trial, std::atomic<bool>& device_failed) {
  std::string message;
  try {
    property.body(trial);
    return std::nullopt;
  } catch (const DeviceError& error) {
    device_failed = true;
    message = error.what();
  } catch (const std::exception& error) {
    message = error.what();
  }
  return Failure{0, message, message, trial.choices(), trial.saver()};
}

void count(const Trial& trial, Outcome& outcome) {
  ++outcome.passed;
  for (auto first = trial.tags().begin(); first != trial.tags().end(); ++first) {
    for (auto second = first; second != trial.tags().end(); ++second) ++outcome.drawn[{*first, *second}];
  }
}

void shrink_failure(const Property& property, Device device, Failure& failure,
                    std::atomic<bool>& device_failed) {
  shrink(failure.choices, [&](const Choices& script) -> std::optional<Choices> {
    if (device_failed) return std::nullopt;
    Trial trial(device, script);
    std::optional<Failure> again = attempt(property, trial, device_failed);
    if (!again || !simpler(again->choices, failure.choices)) return std::nullopt;
    failure = {failure.number, failure.original, again->message, again->choices, again->save};
    return failure.choices;
  });
}

}  // namespace

Outcome run_property(const Property& property, const Campaign& campaign) {
  Outcome outcome;
  std::mutex mutex;
  std::atomic<int64_t> next = campaign.first;
  std::atomic<bool> failed = false;
  std::atomic<bool> device_failed = false;
  // A case that was taken is always finished, so the failure that is kept does not depend on the threads.
#pragma omp parallel if (!property.exclusive)
  while (!failed && std::chrono::steady_clock::now() < campaign.deadline) {
    const int64_t number = next.fetch_add(campaign.step);
    if (number >= campaign.end) break;
    Trial trial(campaign.device, random_for(property, campaign.seed, number));
    std::optional<Failure> failure = attempt(property, trial, device_failed);
    const std::lock_guard lock(mutex);
    if (!failure) {
      count(trial, outcome);
    } else if (!outcome.failure || number < outcome.failure->number) {
      failure->number = number;
      outcome.failure = std::move(failure);
      failed = true;
    }
    if (campaign.on_case) campaign.on_case();
  }
  if (outcome.failure) shrink_failure(property, campaign.device, *outcome.failure, device_failed);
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
