#include "tools/cli/check/results.h"

#include <cmath>

#include "tools/io/markup.h"

namespace lockstep::cli {
namespace {

std::string verdict_of(const PropertyResult& result, Device device) {
  if (result.outcome.failure) return "FAILED";
  const std::optional<std::string> skipped = result.skip_reason(device);
  return skipped ? "skipped: " + *skipped : "passed";
}

std::string failure_text(const PropertyResult& result) {
  const props::Failure& failure = *result.outcome.failure;
  std::string text = fmt::format("{}\n", failure.message);
  if (result.case_file.empty()) text += fmt::format("choices: {}\n", props::to_string(failure.choices));
  if (!result.case_file.empty()) text += fmt::format("case file: {}\n", result.case_file);
  if (!result.repeat.empty()) text += fmt::format("repeat with: {}\n", result.repeat);
  return text;
}

}  // namespace

std::optional<std::string> PropertyResult::skip_reason(Device device) const {
  if (outcome.failure || outcome.passed > 0) return std::nullopt;
  if (property.needs_gpu && device != Device::cuda) return "it needs a GPU";
  return outcome.discarded > 0 ? outcome.discard_reason : "no case fell to this run";
}

void print_results(const Context& context, const std::vector<PropertyResult>& results, int64_t seed,
                   bool all_pairs) {
  io::Report report{{{"seed", seed}}};
  io::Table properties{"properties", {"property", "cases", "discarded", "seconds", "result"}};
  io::Table failures{"failures", {"property", "claim", "case", "message", "choices", "case_file", "repeat"}};
  int64_t cases = 0;
  for (const PropertyResult& r : results) {
    add_coverage(r, context.json, all_pairs, report);
    properties.rows.push_back({r.property.name, r.outcome.passed, r.outcome.discarded,
                               std::round(r.seconds * 100) / 100, verdict_of(r, context.device)});
    cases += r.outcome.passed;
    if (const auto& f = r.outcome.failure) {
      failures.rows.push_back({r.property.name, r.property.claim, f->number, f->message,
                               props::to_string(f->choices), r.case_file, r.repeat});
    }
  }
  report.facts.insert(report.facts.end(), {{"cases", cases}, {"failed", std::ssize(failures.rows)}});
  report.tables.push_back(properties);
  if (context.json) report.tables.push_back(failures);
  context.print(report);
  for (const PropertyResult& r : results) {
    if (r.outcome.failure && !context.json)
      fmt::print("\nFAILED {}: {}. The shrunk case:\n{}", r.property.name, r.property.claim, failure_text(r));
  }
}

std::string to_junit(const std::vector<PropertyResult>& results, Device device) {
  std::string cases;
  int failures = 0;
  int skipped = 0;
  for (const PropertyResult& r : results) {
    cases += fmt::format(R"(    <testcase classname="lockstep.{}" name="{}" assertions="{}" time="{:.3f}">)",
                         name_of(device), io::escaped(r.property.name), r.outcome.passed, r.seconds);
    if (r.outcome.failure) {
      ++failures;
      cases += fmt::format(R"(<failure message="{}">{}</failure>)", io::escaped(r.property.claim),
                           io::escaped(failure_text(r)));
    } else if (const auto reason = r.skip_reason(device)) {
      ++skipped;
      cases += fmt::format(R"(<skipped message="{}"/>)", io::escaped(*reason));
    }
    cases += "</testcase>\n";
  }
  return fmt::format(R"(<?xml version="1.0" encoding="UTF-8"?>
<testsuites>
  <testsuite name="lockstep check on {}" tests="{}" failures="{}" skipped="{}">
{}  </testsuite>
</testsuites>
)",
                     io::escaped(device_label(device)), results.size(), failures, skipped, cases);
}

}  // namespace lockstep::cli
