// What `lockstep check` found, and its reports.
#pragma once

#include "property_tests/harness/runner.h"
#include "tools/cli/command.h"

namespace lockstep::cli {

struct PropertyResult {
  props::Property property;
  props::Outcome outcome;
  double seconds = 0;
  std::string case_file, repeat;  ///< Of a failure.

  /// Why no case counts, or nothing.
  [[nodiscard]] std::optional<std::string> skip_reason(Device device) const;
};

/// `all_pairs` adds the count of every pair of variants to the text. JSON always has them.
void print_results(const Context& context, const std::vector<PropertyResult>& results, int64_t seed,
                   bool all_pairs);

std::string to_junit(const std::vector<PropertyResult>& results, Device device);

/// The tables of how often a property's variants and their pairs were drawn.
void add_coverage(const PropertyResult& result, bool json, bool all_pairs, io::Report& report);

}  // namespace lockstep::cli
