#include "property_tests/attention/properties/changes.h"

#include "property_tests/attention/draw/draw.h"
#include "property_tests/attention/scenario/sight.h"
#include "property_tests/property.h"

namespace lockstep::props {
namespace {

Request& any_request(Trial& trial, Scenario& s) {
  return s.requests[trial.between("request", 0, static_cast<int>(s.requests.size()) - 1)];
}

/// The same lengths and tree, with other tokens.
Request look_alike(const Request& request, uint64_t seed) {
  Request other =
      make_request(seed, static_cast<int>(request.keys.size()), static_cast<int>(request.queries.size()));
  return {other.seed, other.keys, other.queries, request.first_key, request.shift, request.parents};
}

void change_batch(Trial& trial, const Variants& /*allowed*/, Scenario& s) {
  const Request kept = any_request(trial, s);
  const int others = s.requests.size() == 1 ? trial.between("others", 1, 3) : 0;
  s.requests = {kept};
  for (int i = 0; i < others; ++i)
    s.requests.insert(s.requests.begin(), look_alike(kept, mix(kept.seed, ~i)));
}

void spoil_a_request(Trial& trial, const Variants& /*allowed*/, Scenario& s) {
  const Request model = any_request(trial, s);
  Request spoiled = look_alike(model, ~model.seed);
  std::ranges::fill(spoiled.keys, kNotFinite);
  s.requests.insert(s.requests.begin() + trial.between("place", 0, static_cast<int>(s.requests.size())),
                    spoiled);
}

void change_pages(Trial& trial, const Variants& allowed, Scenario& s) {
  s.layout.page_size =
      draw_page_size(trial, allowed.contains("odd-pages") && trial.one_in("to odd pages", 3));
  s.layout.seed += 1;
  if (allowed.contains("shared-pages")) s.layout.shared_pages = !s.layout.shared_pages;
}

void change_layout(Trial& trial, const Variants& allowed, Scenario& s) {
  s.layout = draw_layout(trial, draw_variants(trial, allowed));
  s.layout.joined = s.layer.latent && s.layer.value_width >= kMaxHeadSize && allowed.contains("mla-joined") &&
                    trial.one_in("joined", 2);
  if (s.requests.size() > 32 && s.layout.form == KeyForm::dense) s.requests.resize(4);
}

void poison_unused_slots(Trial& trial, const Variants& /*allowed*/, Scenario& s) {
  s.layout.filler = trial.pick("filler", {Filler::nan, Filler::infinity});
  s.layout.spoil_hidden = true;
}

void change_schedule(Trial& trial, const Variants& allowed, Scenario& s) {
  Variants variants = draw_variants(trial, allowed);
  variants.insert("splits");
  s.schedule = draw_schedule(trial, variants);
}

void take_a_shard(Trial& trial, const Variants& /*allowed*/, Scenario& s) {
  Layer& layer = s.layer;
  layer.first_kv_head = trial.between("kv head", 0, layer.kv_heads - 1);
  layer.kv_heads = 1;
  const int skipped = trial.between("skipped heads", 0, layer.group - 1);
  layer.first_head = layer.first_kv_head * layer.group + skipped;
  layer.group = trial.between("shard heads", 1, layer.group - skipped);
}

/// Queries [begin, end) of a causal request, when its later tokens have not arrived.
Request piece_of(const Request& request, int64_t begin, int64_t end) {
  const int64_t keys = std::max<int64_t>(std::ssize(request.keys) - (std::ssize(request.queries) - end), 0);
  return {request.seed,
          {request.keys.begin(), request.keys.begin() + keys},
          {request.queries.begin() + begin, request.queries.begin() + end},
          request.first_key};
}

void cut_into_chunks(Trial& trial, const Variants& /*allowed*/, Scenario& s) {
  for (const Request& request : std::exchange(s.requests, {})) {
    const int queries = static_cast<int>(request.queries.size());
    const int cut = trial.between("cut", std::min(queries, 1), std::max(queries - 1, std::min(queries, 1)));
    s.requests.push_back(piece_of(request, 0, cut));
    if (cut < queries) s.requests.push_back(piece_of(request, cut, queries));
  }
}

/// Replaces the batch with one-token requests for some queries of one request.
void decode_queries(Trial& trial, Scenario& s, Request (*decoding)(const Request&, int)) {
  const auto queries_of = [](const Request& request) { return request.queries.size(); };
  const Request request = *std::ranges::max_element(s.requests, {}, queries_of);
  const int queries = static_cast<int>(request.queries.size());
  if (queries == 0) throw Discarded("the batch has no query");
  s.requests.clear();
  const int step = ceil_div(queries, 6);
  for (int i = trial.between("first decoded", 0, step - 1); i < queries; i += step)
    s.requests.push_back(decoding(request, i));
}

void decode_instead(Trial& trial, const Variants& /*allowed*/, Scenario& s) {
  decode_queries(trial, s, [](const Request& request, int i) { return piece_of(request, i, i + 1); });
}

void decode_the_paths(Trial& trial, const Variants& /*allowed*/, Scenario& s) {
  decode_queries(trial, s, [](const Request& tree, int i) {
    Request path{
        tree.seed, {tree.keys.begin(), tree.keys.begin() + tree.prefix()}, {tree.queries[i]}, tree.first_key};
    for (const int node : path_to(tree, i)) path.keys.push_back(tree.keys[node]);
    return path;
  });
  s.route = Route::plain;
}

void verify_as_chains(Trial& trial, const Variants& allowed, Scenario& s) {
  const bool by_mask =
      !allowed.contains("tree") || (allowed.contains("tree-mask") && trial.one_in("by mask", 2));
  s.route = by_mask ? Route::tree_mask : Route::tails;
  for (Request& request : s.requests) {
    for (int node = 0; node < std::ssize(request.queries); ++node) request.parents.push_back(node - 1);
  }
}

}  // namespace

const std::vector<Change>& changes() {
  static const Variants not_causal_prefill{"bidirectional", "two-sided", "decode", "tree",
                                           "cascade",       "tree-mask", "mask",   "query-offsets"};
  static const Variants not_a_chain = [] {
    Variants variants = not_causal_prefill;
    variants.insert({"empty", "key-offsets"});
    return variants;
  }();
  static const std::vector<Change> all{
      {"batch", "the rest of the batch", change_batch},
      {"isolation", "NaNs in another request", spoil_a_request},
      {"pages", "the size and placement of pages", change_pages, {"dense", "packed"}},
      {"layout",
       "the form of the metadata, strides or index types",
       change_layout,
       {},
       {"dense", "packed", "csr", "strided", "batched-q"}},
      {"unused-slots", "slots that no query sees", poison_unused_slots, {"poison"}},
      {"num-splits", "num_splits, max_seqlen_q or the workspace", change_schedule, {"splits"}},
      {"head-sharding", "how the heads are sharded", take_a_shard},
      {"chunked-prefill", "where a prefill is cut, or how much of it was cached", cut_into_chunks,
       not_causal_prefill},
      {"decode", "whether a token is prefilled or decoded", decode_instead, not_causal_prefill},
      {"verify",
       "whether a token is prefilled or verified in a chain",
       verify_as_chains,
       not_a_chain,
       {"tree", "tree-mask"}},
      {"tree",
       "whether a path is verified in a tree or decoded",
       decode_the_paths,
       {"decode", "prefill", "mixed", "cascade", "tree-mask", "mask"}}};
  return all;
}

}  // namespace lockstep::props
