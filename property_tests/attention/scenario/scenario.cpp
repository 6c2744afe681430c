#include "property_tests/attention/scenario/scenario.h"

#include <fmt/format.h>

namespace lockstep::props {
namespace {

std::string layer_text(const Layer& l) {
  std::string text =
      fmt::format("q {}, cache {}, {} heads on {}, sizes {}{}{}, {}, window ({}, {})", name_of(l.query_type),
                  name_of(l.cache_type), l.heads(), l.kv_heads, l.key_width, l.latent ? "+" : "/",
                  l.value_width, l.causal ? "causal" : "not causal", l.left, l.right);
  if (l.chunk > 0) text += fmt::format(", chunk {}", l.chunk);
  if (l.scale) text += fmt::format(", scale {}", *l.scale);
  if (l.softcap > 0) text += fmt::format(", softcap {}", l.softcap);
  if (l.temperature_len > 0) text += fmt::format(", temperature {}", l.temperature_len);
  return text + fmt::format(", values {}/{}/{}", name_of(l.q_style), name_of(l.k_style), name_of(l.v_style));
}

std::string request_text(const Request& r) {
  std::string text = fmt::format("{}x{}", r.queries.size(), r.keys.size());
  if (r.first_key != 0) text += fmt::format(" from {}", r.first_key);
  if (r.shift != 0) text += fmt::format(" shifted {}", r.shift);
  if (!r.parents.empty())
    text += fmt::format(" parents {:.60}", fmt::format("{}", fmt::join(r.parents, ",")));
  return text;
}

}  // namespace

Request make_request(uint64_t seed, int keys, int queries) {
  Request request{seed, std::vector<Token>(keys), std::vector<Token>(queries)};
  for (int j = 0; j < keys; ++j) request.keys[j] = mix(seed, 2 * j);
  for (int i = 0; i < queries; ++i) request.queries[i] = mix(seed, 2 * i + 1);
  return request;
}

std::string to_string(const Scenario& s) {
  constexpr std::array kRoutes{"plain", "tails", "tree mask", "any mask"};
  constexpr std::array kParts{"", " (listed pass)", " (tail pass)"};
  constexpr std::array kForms{"paged", "dense", "packed", "csr"};
  constexpr std::array kHints{"right", "absent", "too low", "too high"};
  constexpr std::array kWorkspaces{"full", "least", "partial"};
  std::vector<std::string> requests;
  requests.reserve(s.requests.size());
  for (const Request& request : s.requests) requests.push_back(request_text(request));
  return fmt::format(
      "{}; {}{}; {}, page size {}; num_splits {}, max_seqlen_q {}, {} workspace; {} requests of queries x "
      "keys: {:.400}; drawn: {}",
      layer_text(s.layer), kRoutes.at(static_cast<int>(s.route)), kParts.at(static_cast<int>(s.key_part)),
      kForms.at(static_cast<int>(s.layout.form)), s.layout.page_size, s.schedule.num_splits,
      kHints.at(static_cast<int>(s.schedule.hint)), kWorkspaces.at(static_cast<int>(s.schedule.workspace)),
      requests.size(), fmt::format("{}", fmt::join(requests, "; ")), fmt::join(s.variants, " "));
}

}  // namespace lockstep::props
