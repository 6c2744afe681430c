#include "property_tests/attention/scenario/call.h"

#include <cstring>

#include "property_tests/attention/scenario/sight.h"
#include "reference/formats.h"

namespace lockstep::props {
namespace {

enum Operand : uint8_t { kQuery, kLatentQuery, kKey, kValue };

/// Columns of a tensor that hold one operand.
struct Part {
  Operand operand;
  int width;
  Style style;
};

/// Rows by (outer, inner), with a vector for each head. Without `outer` the tensor has three axes.
struct Rows {
  const std::vector<Token>& tokens;
  std::optional<int64_t> outer;
  DType type;
  int heads, first_head;
};

/// A strided tensor has gaps, or its heads outside its rows.
Tensor allocate(DType type, const Extents& shape, const Layout& layout, Rng& rng) {
  if (!layout.strided) return filled(type, shape, layout.filler);
  const bool heads_first = rng.below(3) == 0;
  Extents padded = shape;
  padded[-1] += 16 * rng.below(3);
  padded[-2] += rng.below(3);
  padded[-3] += rng.below(2);
  if (heads_first) std::swap(padded[-2], padded[-3]);
  Tensor tensor = filled(type, padded, layout.filler);
  if (heads_first) tensor = tensor.transpose(-2, -3);
  for (const int axis : {-1, -2, -3})
    tensor = tensor.slice(axis, tensor.shape[axis] - shape[axis], tensor.shape[axis]);
  return tensor;
}

Tensor make_vectors(const Rows& rows, const std::vector<Part>& parts, const Layout& layout) {
  int width = 0;
  for (const Part& part : parts) width += part.width;
  const int64_t inner = std::ssize(rows.tokens) / rows.outer.value_or(1);
  Rng rng(mix(layout.seed, parts[0].operand));
  Tensor tensor = allocate(
      rows.type,
      rows.outer ? Extents{*rows.outer, inner, rows.heads, width} : Extents{inner, rows.heads, width}, layout,
      rng);
  const int64_t size = size_of(rows.type);
  for (int64_t row = 0; row < std::ssize(rows.tokens); ++row) {
    const Token token = rows.tokens[row];
    const int64_t start = row / inner * tensor.strides[0] + row % inner * tensor.strides[-3];
    for (int head = 0; head < rows.heads && token != kUnused; ++head) {
      char* target = tensor.as<char>() + (start + head * tensor.strides[-2]) * size;
      for (const Part& part : parts) {
        write_vector(target, rows.type, part.width, part.style,
                     mix(token, 4 * (rows.first_head + head) + part.operand));
        if (token == kNotFinite) std::memset(target, 0xff, part.width * size);
        target += part.width * size;
      }
    }
  }
  return tensor;
}

void add_queries(const Scenario& scenario, AttentionArgs& args) {
  const Layer& layer = scenario.layer;
  const Layout& layout = scenario.layout;
  std::vector<Token> tokens;
  bool batched = layout.batched;
  int64_t longest = 0;
  for (const Request& request : scenario.requests) {
    tokens.insert(tokens.end(), request.queries.begin(), request.queries.end());
    batched = batched && request.queries.size() == scenario.requests[0].queries.size();
    longest = std::max(longest, std::ssize(request.queries));
  }
  if (!batched && layout.slack) tokens.resize(tokens.size() + layout.seed % 4, kUnused);
  const Rows rows{tokens, batched ? std::optional(std::ssize(scenario.requests)) : std::nullopt,
                  layer.query_type, layer.heads(), layer.first_head};
  const Part main{kQuery, layer.key_width, layer.q_style};
  const Part latent{kLatentQuery, layer.value_width, layer.q_style};
  args.q = make_vectors(rows, layout.joined ? std::vector{latent, main} : std::vector{main}, layout);
  if (layer.latent && !layout.joined) args.qv = make_vectors(rows, {latent}, layout);
  const std::array<int64_t, 4> hints{longest, 0, std::max<int64_t>(longest / 8, 1), 4 * longest + 200};
  args.max_seqlen_q = hints.at(static_cast<int>(scenario.schedule.hint));
}

void add_cache(const Scenario& scenario, const Placement& placement, AttentionArgs& args) {
  const Layer& layer = scenario.layer;
  const Layout& layout = scenario.layout;
  const bool bare_slots =
      layout.form == KeyForm::packed || (layout.form == KeyForm::csr && placement.page_size == 1);
  const int64_t pages = std::ssize(placement.slots) / placement.page_size;
  const Rows rows{placement.slots, bare_slots ? std::nullopt : std::optional(pages), layer.cache_type,
                  layer.kv_heads, layer.first_kv_head};
  const Part key{kKey, layer.key_width, layer.k_style};
  const Part value{kValue, layer.value_width, layer.v_style};
  args.k_cache = make_vectors(rows, layout.joined ? std::vector{value, key} : std::vector{key}, layout);
  args.v_cache =
      layout.joined ? args.k_cache.slice(-1, 0, layer.value_width) : make_vectors(rows, {value}, layout);
}

Tensor make_sinks(const Layer& layer, DType type, bool strided) {
  Tensor sinks = Tensor::zeros(type, {2 * layer.heads()}).slice(0, 0, layer.heads());
  sinks.strides[0] = strided ? 2 : 1;
  for (int head = 0; head < layer.heads(); ++head) {
    Rng rng(mix(layer.seed, layer.first_head + head));
    const float size = rng.below(8) == 0 ? 200 : 3;
    store_float(type, sinks.data, head * sinks.strides[0], size * rng.normal());
  }
  return sinks;
}

/// Factors in [1/4, 4], for operand `which` of q, k and v.
Tensor make_descale(const Scenario& scenario, int which) {
  const Layer& layer = scenario.layer;
  if ((layer.descales >> which & 1) == 0) return {};
  const auto factor = [&](uint64_t seed) {
    return static_cast<float>(Rng(mix(seed, which)).between(250, 4000)) / 1000;
  };
  if (layer.one_descale) return Tensor::of(DType::f32, std::vector{factor(layer.seed)});
  const int64_t batch = std::ssize(scenario.requests);
  Tensor descale = scenario.layout.strided
                       ? Tensor::zeros(DType::f32, {layer.kv_heads, batch}).transpose(0, 1)
                       : Tensor::zeros(DType::f32, {batch, layer.kv_heads});
  for (int64_t b = 0; b < batch; ++b) {
    for (int head = 0; head < layer.kv_heads; ++head) {
      descale.as<float>()[b * descale.strides[0] + head * descale.strides[1]] =
          factor(mix(scenario.requests[b].seed, layer.first_kv_head + head));
    }
  }
  return descale;
}

}  // namespace

Call make_call(const Scenario& scenario) {
  const Layer& layer = scenario.layer;
  Call call{scenario,
            place(scenario),
            {.key_part = scenario.key_part,
             .q_descale = make_descale(scenario, 0),
             .k_descale = make_descale(scenario, 1),
             .v_descale = make_descale(scenario, 2),
             .softmax_scale = layer.scale,
             .causal = layer.causal,
             .window_left = layer.left,
             .window_right = layer.right,
             .attention_chunk = layer.chunk,
             .softcap = layer.softcap,
             .xai_temperature_len = layer.temperature_len,
             .num_splits = scenario.schedule.num_splits}};
  if (layer.sinks) call.args.sinks = make_sinks(layer, *layer.sinks, scenario.layout.strided);
  add_queries(scenario, call.args);
  add_cache(scenario, call.placement, call.args);
  add_metadata(call);
  return call;
}

std::vector<reference::OracleQuery> oracle_queries(const Call& call) {
  std::vector<reference::OracleQuery> queries;
  for (int b = 0; b < std::ssize(call.scenario.requests); ++b) {
    const Request& request = call.scenario.requests[b];
    for (int i = 0; i < std::ssize(request.queries); ++i) {
      const Sight sight = sight_of(call.scenario, request, i);
      queries.push_back({b, static_cast<int>(queries.size()), sight.position, {}});
      for (const int key : sight.keys)
        queries.back().slots.push_back(call.placement.requests[b].slot_of(key));
    }
  }
  return queries;
}

}  // namespace lockstep::props
