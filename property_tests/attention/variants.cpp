#include "property_tests/attention/variants.h"

#include <fmt/format.h>

#include <algorithm>

#include "metadata/error.h"

namespace lockstep::props {

const std::vector<std::vector<std::string>>& variant_groups() {
  static const std::vector<std::vector<std::string>> groups{
      {"bf16", "fp16", "bf16-fp8", "fp16-fp8", "fp8"},
      {"h64", "h128", "h192", "h256", "mla", "mla-joined"},
      {"mha", "gqa", "gqa-odd"},
      {"causal", "bidirectional", "window", "two-sided"},
      {"decode", "prefill", "mixed", "tree", "cascade", "tree-mask", "mask"},
      {"paged", "dense", "packed", "csr"}};
  return groups;
}

const std::vector<std::string>& attention_variants() {
  static const std::vector<std::string> names = [] {
    std::vector<std::string> all;
    for (const auto& group : variant_groups()) all.insert(all.end(), group.begin(), group.end());
    all.insert(
        all.end(),
        {"padded-head",  "local",  "scale",   "softcap",     "sinks",          "temperature",   "descales",
         "awkward",      "long",   "many",    "empty",       "key-offsets",    "query-offsets", "odd-pages",
         "shared-pages", "poison", "leftpad", "batch-index", "batched-q",      "slack",         "strided",
         "int64",        "no-lse", "splits",  "bad-hint",    "small-workspace"});
    return all;
  }();
  return names;
}

bool can_combine(const std::string& a, const std::string& b) {
  static const std::set<std::pair<std::string, std::string>> excluded = [] {
    std::set<std::pair<std::string, std::string>> pairs{
        {"batch-index", "packed"},  {"batch-index", "csr"},       {"shared-pages", "dense"},
        {"shared-pages", "packed"}, {"odd-pages", "dense"},       {"odd-pages", "packed"},
        {"query-offsets", "tree"},  {"query-offsets", "cascade"}, {"query-offsets", "tree-mask"},
        {"query-offsets", "mask"},  {"batched-q", "mixed"}};
    for (const auto& group : variant_groups()) {
      for (size_t i = 0; i < group.size(); ++i) {
        for (size_t j = 0; j < i; ++j) pairs.emplace(group[i], group[j]);
      }
    }
    return pairs;
  }();
  return !excluded.contains({a, b}) && !excluded.contains({b, a});
}

Variants complete_variants(const std::vector<std::string>& names) {
  const std::vector<std::string>& known = attention_variants();
  for (const std::string& name : names) {
    require(std::ranges::count(known, name) != 0, "there is no feature '{}'; the choices are: {}", name,
            fmt::join(known, ", "));
  }
  Variants variants(names.begin(), names.end());
  for (const auto& group : variant_groups()) {
    if (std::ranges::find_first_of(group, names) == group.end()) variants.insert(group[0]);
  }
  return variants;
}

}  // namespace lockstep::props
