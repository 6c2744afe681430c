// Compares the keys that an engine's metadata reaches with those that each query must see.
#pragma once

#include "reference/audit/ground_truth.h"

namespace lockstep::audit {

enum class Engine : uint8_t { flash, triton };

struct Finding {
  LayerType layer = LayerType::full;
  QueryId query;
  Slots expected, seen;
  std::string obstacle;  ///< Why the query reaches no keys, if so.
};

struct Audit {
  int64_t checked = 0, wrong = 0;  ///< Pairs of a query and a kind of layer.
  std::vector<Finding> findings;   ///< The first of the wrong ones.
};

/// `batch` is valid and, like `metadata`, has the names of fa_metadata or triton_metadata and is on the host.
Audit audit_metadata(Engine engine, Fields batch, const Fields& metadata, int64_t max_findings);

/// As "[16..19, 24]", cut short if it is long.
std::string to_string(const Slots& slots);

/// What the query misses, and what it sees but must not.
std::string to_string(const Finding& finding);

}  // namespace lockstep::audit
