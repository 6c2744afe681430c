// A batch of attention in two halves: what is computed, and how it is stored and scheduled.
//
// Every vector is a function of its token and head. So two scenarios that give a query the same history must
// give it the same bits, however else they differ.
#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "metadata/attention/problem.h"
#include "property_tests/attention/scenario/values.h"

namespace lockstep::props {

struct Layer {
  DType query_type = DType::bf16, cache_type = DType::bf16;
  bool latent = false;  ///< Absorbed MLA, where `key_width` is the rotary part's.
  int key_width = 64, value_width = 64;
  int kv_heads = 1, group = 1;
  int first_head = 0, first_kv_head = 0;  ///< Of this shard, among the model's.
  bool causal = true;
  int left = -1, right = -1, chunk = 0;
  std::optional<double> scale;
  double softcap = 0;
  int temperature_len = 0;
  std::optional<DType> sinks;
  int descales = 0;          ///< A bit each for q, k and v.
  bool one_descale = false;  ///< For all requests and heads.
  Style q_style = Style::normal, k_style = Style::normal, v_style = Style::normal;
  uint64_t seed = 0;  ///< Of the sinks and descales.

  [[nodiscard]] int heads() const { return kv_heads * group; }
};

struct Request {
  uint64_t seed = 0;  ///< Of its descales and its padding.
  std::vector<Token> keys, queries;
  int first_key = 0;  ///< The position of keys[0]. Earlier keys are gone.
  int shift = 0;      ///< Moves the queries from their usual positions, where the last sits on the last key.
  /// A tree: the parent of each node, or -1. The nodes are the last keys, and the queries the last nodes.
  std::vector<int> parents;

  [[nodiscard]] int prefix() const { return static_cast<int>(keys.size() - parents.size()); }
  [[nodiscard]] int first_query() const {
    return first_key + static_cast<int>(keys.size() - queries.size()) + shift;
  }
};

/// How the call is told what each query sees. `any_mask` hides keys at random.
enum class Route : uint8_t { plain, tails, tree_mask, any_mask };

/// None of this may change a bit.
struct Layout {
  KeyForm form = KeyForm::paged;
  int page_size = 1;
  uint64_t seed = 0;  ///< Of the placement, the padding and the strides.
  Filler filler = Filler::zero;
  bool wild_entries = false;  ///< Table entries that no query needs point outside the cache.
  bool spoil_hidden = false;  ///< A key that a custom mask hides from every query is NaN.
  bool shared_pages = false;  ///< Pages with the same tokens are stored once.
  bool joined = false;        ///< MLA's two parts are one tensor.
  bool leftpad = false, batch_index = false;
  bool trimmed = false;  ///< Keys left of the window are not listed.
  bool batched = false;  ///< q has a batch axis, if the requests allow it.
  bool slack = false;    ///< There are spare rows in q, and spare columns after the keys.
  bool strided = false, int64 = false, without_lse = false;
};

enum class Hint : uint8_t { right, absent, too_low, too_high };
enum class Workspace : uint8_t { full, least, partial };

/// Nor may this.
struct Schedule {
  int num_splits = 1;
  Hint hint = Hint::right;
  Workspace workspace = Workspace::full;
};

struct Scenario {
  Layer layer;
  Route route = Route::plain;
  KeyPart key_part = KeyPart::all;
  std::vector<Request> requests;
  Layout layout;
  Schedule schedule;
  std::set<std::string> variants;  ///< That were drawn.

  [[nodiscard]] bool has_mask() const { return route == Route::tree_mask || route == Route::any_mask; }
};

/// `keys` and `queries` tokens that no request with another seed has.
Request make_request(uint64_t seed, int keys, int queries);

/// One line with everything that a kernel's author needs.
std::string to_string(const Scenario& scenario);

}  // namespace lockstep::props
