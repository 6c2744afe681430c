// Draws a batch's lengths and trees, and cuts them down to an amount of work.
#include <algorithm>

#include "property_tests/attention/draw/draw.h"

namespace lockstep::props {
namespace {

constexpr int kManyRequests = 33;

/// The history is `cached` keys and then the queries' own. A negative number leaves queries without keys.
struct Size {
  int cached = 0, queries = 1;
  int least_cached = 0;

  [[nodiscard]] int keys() const { return std::max(cached + queries, 0); }
};

int draw_batch(Trial& trial, const Variants& v) {
  if (v.contains("many")) return kManyRequests + draw_near_edges(trial, "many", 280, {32, 132});
  return trial.pick("batch", {1, 1, 2, 2, 3, 4, 7}) +
         (v.contains("mixed") || v.contains("shared-pages") ? 1 : 0);
}

Size draw_size(Trial& trial, const Scenario& scenario, int b) {
  const Variants& v = scenario.variants;
  const HeadShape shape = shape_of(scenario.layer);
  const bool brief = v.contains("many") && b >= 4;
  const bool decodes =
      v.contains("decode") || (v.contains("mixed") && b != 1 && (b == 0 || !trial.one_in("extends", 3)));
  const int group = scenario.layer.group;
  const int most_queries = brief ? 3 : trial.pick("query range", {6, 20, 70, 300});
  const int queries = draw_near_edges(trial, "queries", most_queries,
                                      {ceil_div(16, group), ceil_div(64, group), ceil_div(128, group)});
  Size size{0, decodes ? 1 : std::max(queries, scenario.route == Route::plain ? 2 : 1)};
  const bool is_long = v.contains("long") && !brief && (b == 0 || trial.one_in("also long", 3));
  const int most_keys =
      is_long ? shape.segment * trial.pick("long range", {1, 2, 2, 4, 12})
              : trial.pick("key range", {20, shape.block + 2, (brief ? 1 : 4) * shape.block + 2});
  const int keys =
      draw_near_edges(trial, "keys", most_keys,
                      {scenario.layout.page_size, 16, shape.block, is_long ? shape.segment : shape.block});
  // The edge falls at the end of the history, or where the new tokens start.
  size.cached =
      keys + (is_long ? shape.segment : 0) - (trial.one_in("edge at first query", 3) ? 0 : size.queries);
  size.least_cached = is_long ? shape.segment : 0;
  size.cached = std::max(size.cached, size.least_cached);
  return size;
}

void make_empty(Trial& trial, const Scenario& scenario, Size& size) {
  const bool plain = scenario.route == Route::plain && !scenario.variants.contains("query-offsets");
  if (!scenario.layout.batched && trial.one_in("no queries", 2)) {
    size.queries = 0;
  } else {
    size.cached = plain ? -trial.pick("keyless queries", {1000, 1, 3}) : 0;
  }
}

/// Counts a key's loading as a few rows, and a request's overhead as some keys.
int64_t work_of(const Scenario& scenario, const std::vector<Size>& sizes) {
  const Layer& layer = scenario.layer;
  int64_t total = 0;
  int64_t longest = 0;
  for (const Size& size : sizes) {
    total += int64_t{size.queries * layer.group + 4} * (size.keys() + 32);
    longest = std::max<int64_t>(longest, size.keys());
  }
  if (scenario.layout.form == KeyForm::dense) total += 2 * longest * std::ssize(sizes);
  return total * layer.kv_heads * (layer.key_width + layer.value_width * (layer.latent ? 2 : 1));
}

/// Halves one thing at a time, but never so far that the scenario loses a variant.
void fit(Scenario& scenario, std::vector<Size>& sizes, int64_t work, Rng rng) {
  Layer& layer = scenario.layer;
  for (int step = 0; step < 100 && work_of(scenario, sizes) > work; ++step) {
    const auto cost = [](const Size& size) { return int64_t{size.queries + 1} * size.keys(); };
    Size& costliest =
        step % 2 == 0 ? *std::ranges::max_element(sizes, {}, cost) : sizes[rng.below(std::ssize(sizes))];
    const int64_t choice = rng.below(7);
    if (choice < 2) layer.kv_heads = ceil_div(layer.kv_heads, 2);
    if (choice == 2 && layer.group > 7)
      layer.group = layer.group / 2 | (scenario.variants.contains("gqa-odd") ? 1 : 0);
    if (choice == 3 && costliest.cached > 0)
      costliest.cached = std::max(costliest.cached / 2, costliest.least_cached);
    if (choice == 4 && sizes.size() > kManyRequests)
      sizes.resize(std::max<size_t>(sizes.size() * 3 / 4, kManyRequests));
    if (choice < 5 || costliest.queries < 4) continue;
    const int queries = costliest.queries / 2;
    for (Size& size : sizes) {
      if (&size == &costliest || scenario.layout.batched) size.queries = queries;
    }
  }
}

std::vector<int> draw_parents(Trial& trial, int nodes) {
  const int shape = trial.between("tree shape", 0, 3);
  Rng rng = trial.rng("tree");
  std::vector<int> parents(nodes);
  for (int node = 0; node < nodes; ++node) {
    const std::array<int64_t, 4> chain_bush_deep_branches{node - 1, rng.below(node + 1) - 1,
                                                          node - rng.between(1, 2), node - 3};
    parents[node] = std::max<int>(chain_bush_deep_branches.at(shape), -1);
  }
  return parents;
}

Request draw_request(Trial& trial, const Scenario& scenario, uint64_t seed, const Size& size) {
  const Variants& v = scenario.variants;
  const HeadShape shape = shape_of(scenario.layer);
  Request request = make_request(seed, size.keys(), size.queries);
  if (scenario.route == Route::tails || scenario.route == Route::tree_mask) {
    // In draft decode the earlier nodes have no query.
    const int earlier = scenario.route == Route::tails ? trial.pick("earlier nodes", {0, 0, 3, 7}) : 0;
    request.parents = draw_parents(trial, std::min(size.queries + earlier, size.keys()));
  }
  if (v.contains("key-offsets")) {
    const int doubling = 2 * shape.per_size * shape.segment;  // Segments first grow here.
    const int far =
        scenario.has_mask()
            ? 0
            : trial.pick("far", {0, 0, doubling - 2 * shape.segment, 2 * (doubling - shape.segment), 1 << 20,
                                 kMaxPosition - (1 << 16)});
    request.first_key =
        far + draw_near_edges(trial, "first key", 2 * shape.segment, {shape.block, shape.segment});
  }
  if (v.contains("query-offsets")) {
    request.shift =
        std::max(3 - draw_near_edges(trial, "shift", size.keys() + 3, {shape.block}), -request.first_query());
  }
  return request;
}

}  // namespace

std::vector<Request> draw_requests(Trial& trial, Scenario& scenario, int64_t work) {
  const Variants& v = scenario.variants;
  std::vector<Size> sizes(draw_batch(trial, v) + (v.contains("empty") && v.contains("long") ? 1 : 0));
  for (int b = 0; b < std::ssize(sizes); ++b) {
    sizes[b] = draw_size(trial, scenario, b);
    if (scenario.layout.batched) sizes[b].queries = sizes[0].queries;
  }
  if (v.contains("empty")) make_empty(trial, scenario, sizes[std::min<size_t>(sizes.size() - 1, 2)]);
  Rng rng = trial.rng("requests");
  fit(scenario, sizes, work, rng);

  std::vector<Request> requests;
  for (const Size& size : sizes) {
    Request& request = requests.emplace_back(draw_request(trial, scenario, rng.next(), size));
    if (!scenario.layout.shared_pages || requests.size() == 1) continue;
    const int common = std::min(request.prefix(), requests[0].prefix());
    std::copy_n(requests[0].keys.begin(), common - rng.below(common / 2 + 1), request.keys.begin());
  }
  rng.shuffle(requests);
  return requests;
}

}  // namespace lockstep::props
