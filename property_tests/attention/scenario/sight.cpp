#include "property_tests/attention/scenario/sight.h"

#include <algorithm>

namespace lockstep::props {
namespace {

bool in_reach(const Scenario& scenario, int query, int key) {
  const Layer& layer = scenario.layer;
  const int right = layer.causal && !scenario.has_mask() ? 0 : layer.right;
  if (layer.left >= 0 && key < query - layer.left) return false;
  if (right >= 0 && key > query + right) return false;
  return layer.chunk == 0 || (query >= 0 && key / layer.chunk == query / layer.chunk);
}

/// Keys with their positions in one query's history, before windows and chunks.
struct History {
  int position = 0;
  std::vector<std::pair<int, int>> keys;
};

History tree_history(const Request& request, int query, KeyPart part) {
  History history{request.first_key + request.prefix() - 1};
  for (int j = 0; j < request.prefix() && part != KeyPart::tail; ++j)
    history.keys.emplace_back(j, request.first_key + j);
  for (const int node : path_to(request, query)) {
    ++history.position;
    if (part != KeyPart::listed) history.keys.emplace_back(node, history.position);
  }
  return history;
}

/// An earlier new token that the mask hides takes up no position.
History masked_history(const Request& request, int query, const std::vector<uint8_t>& row) {
  const int first_new = static_cast<int>(request.keys.size() - request.queries.size());
  const int own = first_new + query;
  History history;
  for (int j = 0, position = request.first_key; j < std::ssize(row); ++j) {
    if (j == own) history.position = position;
    if (row[j] != 0) history.keys.emplace_back(j, position);
    if (row[j] != 0 || j < first_new || j >= own) ++position;
  }
  return history;
}

History history_of(const Scenario& scenario, const Request& request, int query) {
  if (scenario.route == Route::any_mask)
    return masked_history(request, query, mask_row(scenario, request, query));
  if (scenario.route != Route::plain) return tree_history(request, query, scenario.key_part);
  History history{request.first_query() + query};
  for (int j = 0; j < std::ssize(request.keys); ++j) history.keys.emplace_back(j, request.first_key + j);
  return history;
}

}  // namespace

std::vector<int> path_to(const Request& request, int query) {
  std::vector<int> path;
  int node = static_cast<int>(request.parents.size() - request.queries.size()) + query;
  for (; node >= 0; node = request.parents[node]) path.push_back(request.prefix() + node);
  std::ranges::reverse(path);
  return path;
}

std::vector<uint8_t> mask_row(const Scenario& scenario, const Request& request, int query) {
  std::vector<uint8_t> row(request.keys.size());
  if (scenario.route == Route::tree_mask) {
    std::fill_n(row.begin(), request.prefix(), 1);
    for (const int node : path_to(request, query)) row[node] = 1;
    return row;
  }
  // Runs of one value, which are long enough in some rows to hide whole blocks. Any nonzero byte counts.
  Rng rng(request.queries[query]);
  const int64_t longest_run = rng.below(2) == 0 ? 2 : 300;
  for (int64_t j = 0; j < std::ssize(row);) {
    const int64_t end = std::min(j + rng.between(1, longest_run), std::ssize(row));
    const auto value = static_cast<uint8_t>(rng.below(3) == 0 ? 0 : 1 << rng.below(8));
    while (j < end) row[j++] = value;
  }
  return row;
}

Sight sight_of(const Scenario& scenario, const Request& request, int query) {
  const History history = history_of(scenario, request, query);
  Sight sight{history.position};
  for (const auto& [key, position] : history.keys) {
    if (in_reach(scenario, history.position, position)) sight.keys.push_back(key);
  }
  return sight;
}

std::vector<Token> needed_keys(const Scenario& scenario, const Request& request) {
  std::vector<Token> needed(request.keys.size(), kUnused);
  // A key that only the mask hides is still part of the request, and needs a valid slot.
  for (int j = 0; j < std::ssize(needed) && scenario.has_mask() && !request.queries.empty(); ++j) {
    const int position = request.first_key + j;
    if (position >= request.first_query() || in_reach(scenario, request.first_query(), position))
      needed[j] = scenario.layout.spoil_hidden ? kNotFinite : request.keys[j];
  }
  for (int query = 0; query < std::ssize(request.queries); ++query) {
    for (const int key : sight_of(scenario, request, query).keys) needed[key] = request.keys[key];
  }
  return needed;
}

}  // namespace lockstep::props
