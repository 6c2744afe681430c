#include "property_tests/attention/scenario/placement.h"

#include <numeric>
#include <unordered_map>

#include "property_tests/attention/scenario/sight.h"

namespace lockstep::props {
namespace {

class Allocator {
 public:
  Allocator(Placement& placement, bool share) : placement_(placement), share_(share) {}

  /// Stores the tokens from the start of a page, and returns their slots.
  std::vector<int64_t> add(std::vector<Token> tokens) {
    const size_t size = placement_.page_size;
    std::vector<int64_t> slots(tokens.size());
    tokens.resize(round_up(tokens.size(), size), kUnused);
    for (size_t first = 0; first < tokens.size(); first += size) {
      const int64_t start = add_page(std::span(tokens).subspan(first, size));
      std::iota(slots.begin() + first, slots.begin() + std::min(first + size, slots.size()), start);
    }
    return slots;
  }

 private:
  int64_t add_page(std::span<const Token> page) {
    const int64_t start = std::ssize(placement_.slots);
    if (share_) {
      const auto [found, is_new] =
          starts_.emplace(std::accumulate(page.begin(), page.end(), Token{}, mix), start);
      if (!is_new) return found->second;
    }
    placement_.slots.insert(placement_.slots.end(), page.begin(), page.end());
    return start;
  }

  Placement& placement_;
  bool share_;
  std::unordered_map<uint64_t, int64_t> starts_;
};

struct Lists {
  std::vector<Token> columns, nodes;
};

Lists list_keys(const Scenario& scenario, const Request& request, PlacedRequest& placed) {
  const Layout& layout = scenario.layout;
  const std::vector<Token> keys = needed_keys(scenario, request);
  const auto end = scenario.route == Route::tails ? keys.begin() + request.prefix() : keys.end();
  Rng rng(mix(layout.seed, request.seed));
  if (layout.trimmed) {
    const int64_t unneeded =
        std::find_if(keys.begin(), end, [](Token key) { return key != kUnused; }) - keys.begin();
    placed.dropped = rng.below(2) == 0 ? unneeded : rng.between(0, unneeded);
  }
  placed.listed = end - keys.begin() - placed.dropped;
  placed.leftpad = layout.leftpad ? rng.between(0, 20) : 0;
  Lists lists{std::vector<Token>(placed.leftpad, kUnused), {end, keys.end()}};
  lists.columns.insert(lists.columns.end(), keys.begin() + placed.dropped, end);
  lists.columns.resize(lists.columns.size() + (layout.slack ? rng.between(0, 9) : 0), kUnused);
  return lists;
}

void shuffle_pages(Placement& placement, Rng rng) {
  const int64_t size = placement.page_size;
  std::vector<int64_t> moved(placement.slots.size() / size);
  std::iota(moved.begin(), moved.end(), 0);
  rng.shuffle(moved);
  const std::vector<Token> old = placement.slots;
  for (int64_t page = 0; page < std::ssize(moved); ++page) {
    std::copy_n(old.begin() + page * size, size, placement.slots.begin() + moved[page] * size);
  }
  for (PlacedRequest& request : placement.requests) {
    for (auto* slots : {&request.columns, &request.nodes}) {
      for (int64_t& slot : *slots) slot = moved[slot / size] * size + slot % size;
    }
  }
  placement.blank_page = moved[placement.blank_page];
}

}  // namespace

Placement place(const Scenario& scenario) {
  const Layout& layout = scenario.layout;
  const bool dense = layout.form == KeyForm::dense;
  const bool has_table = layout.form == KeyForm::paged || layout.form == KeyForm::csr;
  Placement placement{has_table ? layout.page_size : 1};
  std::vector<Lists> lists;
  for (const Request& request : scenario.requests) {
    lists.push_back(list_keys(scenario, request, placement.requests.emplace_back()));
    if (dense) placement.page_size = std::max<int>(placement.page_size, lists.back().columns.size());
  }
  Allocator allocator(placement, has_table && layout.shared_pages);
  for (size_t b = 0; b < lists.size(); ++b) {
    if (dense) lists[b].columns.resize(placement.page_size, kUnused);
    placement.requests[b].columns = allocator.add(lists[b].columns);
  }
  for (size_t b = 0; b < lists.size(); ++b) placement.requests[b].nodes = allocator.add(lists[b].nodes);
  placement.blank_page = allocator.add({kUnused})[0] / placement.page_size;
  if (has_table || (dense && layout.batch_index)) shuffle_pages(placement, Rng(layout.seed));
  return placement;
}

}  // namespace lockstep::props
