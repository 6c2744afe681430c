#include "reference/audit/audit.h"

#include <fmt/core.h>

#include "reference/audit/reached.h"

namespace lockstep::audit {
namespace {

/// Counts repeats.
Slots without(Slots all, Slots removed) {
  std::ranges::sort(all);
  std::ranges::sort(removed);
  Slots rest;
  std::ranges::set_difference(all, removed, std::back_inserter(rest));
  return rest;
}

}  // namespace

Audit audit_metadata(Engine engine, Fields batch, const Fields& metadata, int64_t max_findings) {
  if (engine == Engine::triton) {
    // Its lists come from req_to_token, and its kernel takes the mask as it is: a chain tests them as well.
    batch.erase("out_cache_loc");
    batch.erase("custom_mask");
  }
  const GroundTruth truth(batch);
  const Metadata records(metadata);
  const auto reach = engine == Engine::flash ? reach_by_flash : reach_by_triton;
  Audit audit;
  for (const LayerType layer : truth.layers()) {
    if (engine == Engine::triton && layer != LayerType::full && layer != LayerType::window) continue;
    for (const QueryId query : truth.queries()) {
      Finding finding{layer, query, truth.visible(query, layer)};
      try {
        finding.seen = reach(truth, records, query, layer);
      } catch (const Unreachable& error) {
        finding.obstacle = error.what();
      }
      ++audit.checked;
      if (finding.seen == finding.expected && finding.obstacle.empty()) continue;
      if (audit.wrong++ < max_findings) audit.findings.push_back(std::move(finding));
    }
  }
  return audit;
}

std::string to_string(const Slots& slots) {
  constexpr size_t kLongest = 60;
  std::string text;
  for (size_t i = 0; i < slots.size();) {
    if (i > 0) text += ", ";
    if (text.size() > kLongest) return fmt::format("[{}and {} more]", text, slots.size() - i);
    size_t end = i + 1;
    while (end < slots.size() && slots[end] == slots[end - 1] + 1) ++end;
    if (end - i < 3) end = i + 1;
    text += end - i == 1 ? std::to_string(slots[i]) : fmt::format("{}..{}", slots[i], slots[end - 1]);
    i = end;
  }
  return "[" + text + "]";
}

std::string to_string(const Finding& finding) {
  if (!finding.obstacle.empty()) return finding.obstacle;
  const Slots missing = without(finding.expected, finding.seen);
  const Slots extra = without(finding.seen, finding.expected);
  if (missing.empty() && extra.empty()) return "the keys are out of order";
  if (missing.empty()) return "also sees " + to_string(extra);
  return "misses " + to_string(missing) +
         (extra.empty() ? "" : ", and sees " + to_string(extra) + " instead");
}

}  // namespace lockstep::audit
