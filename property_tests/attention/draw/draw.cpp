#include "property_tests/attention/draw/draw.h"

#include <algorithm>

namespace lockstep::props {
namespace {

/// How rare an optional variant is.
int odds_of(const std::string& variant) {
  if (variant == "poison" || variant == "splits" || variant == "bad-hint") return 2;
  if (variant == "many" || variant == "no-lse") return 12;
  return variant == "long" ? 3 : 5;
}

void draw_types(const Variants& v, Layer& layer) {
  if (v.contains("fp16") || v.contains("fp16-fp8")) layer.query_type = DType::f16;
  if (v.contains("fp8")) layer.query_type = DType::e4m3;
  layer.cache_type = v.contains("bf16") || v.contains("fp16") ? layer.query_type : DType::e4m3;
}

void draw_widths(Trial& trial, const Variants& v, Layer& layer) {
  struct Class {
    const char* name;
    int key, value, least_key, least_value;
  };
  constexpr auto kClasses = std::to_array<Class>({{"h64", 64, 64, 8, 8},
                                                  {"h128", 128, 128, 72, 8},
                                                  {"h192", 192, 128, 136, 8},
                                                  {"h256", 256, 256, 200, 8},
                                                  {"mla", 64, 512, 8, 8},
                                                  {"mla-joined", 64, 512, 8, 256}});
  const Class& chosen = *std::ranges::find_if(kClasses, [&](const Class& c) { return v.contains(c.name); });
  layer.latent = v.contains("mla") || v.contains("mla-joined");
  layer.key_width = chosen.key;
  layer.value_width = chosen.value;
  if (!v.contains("padded-head")) return;
  layer.key_width = 8 * trial.between("key width", chosen.least_key / 8, chosen.key / 8);
  layer.value_width = 8 * trial.between("value width", chosen.least_value / 8, chosen.value / 8);
  if (layer.latent || v.contains("h192")) return;
  if (v.contains("h256")) layer.key_width = 8 * trial.between("wide key", 17, 32);
  if (v.contains("h256") && layer.key_width <= 192) layer.value_width = layer.key_width;
  const int relation = trial.between("width relation", 0, 2);
  if (relation == 0) layer.value_width = layer.key_width;
  if (relation == 1) std::swap(layer.key_width, layer.value_width);
}

void draw_heads(Trial& trial, const Variants& v, Layer& layer) {
  layer.kv_heads =
      layer.latent ? trial.pick("kv heads", {1, 1, 1, 2}) : trial.pick("kv heads", {1, 1, 2, 2, 3, 4, 8});
  if (v.contains("gqa")) layer.group = trial.pick("group", {2, 2, 4, 4, 8, 8, 16, 16, 32, 64, 128});
  if (v.contains("gqa-odd")) layer.group = trial.pick("group", {3, 5, 5, 6, 7, 7, 12, 17, 40, 71, 130});
}

void draw_reach(Trial& trial, const Variants& v, Layer& layer) {
  const HeadShape shape = shape_of(layer);
  const auto radius = [&](const std::string& name) {
    const int most =
        trial.pick(name + " range", {8, 2 * shape.block, v.contains("long") ? 2 * shape.segment : 40});
    return draw_near_edges(trial, name, most, {16, shape.block, shape.segment});
  };
  layer.causal = v.contains("causal") || (v.contains("window") && !trial.one_in("window by radius", 2));
  if (v.contains("window") || v.contains("two-sided")) layer.left = radius("left");
  if (v.contains("window")) layer.right = 0;
  if (v.contains("two-sided")) {
    const int open_side = trial.between("open side", 0, 3);
    layer.right = open_side == 2 ? -1 : 1 + radius("right");
    if (open_side == 3) layer.left = -1;
  }
  if (v.contains("local")) layer.chunk = std::max(radius("chunk"), 1);
}

void draw_scores(Trial& trial, const Variants& v, Layer& layer) {
  layer.seed = trial.rng("layer").next();
  if (v.contains("scale")) layer.scale = trial.pick("scale", {0.1, 0.0625, 0.3, 1.0, 7.5, 1e-6});
  if (v.contains("scale") && v.contains("awkward"))
    layer.scale = trial.pick("awkward scale", {0.1, -0.2, 0.0, 300.0, -40.0, 1e-25});
  if (v.contains("softcap")) layer.softcap = trial.pick("softcap", {1.0, 30.0, 50.0, 2.5, 0.1});
  if (v.contains("sinks")) layer.sinks = trial.pick("sink type", {DType::bf16, DType::f32, DType::f16});
  if (v.contains("temperature")) layer.temperature_len = trial.pick("temperature", {2, 4, 17, 128, 1000});
  if (v.contains("descales")) {
    layer.descales = trial.pick("descaled", {6, 6, 7, 7, 1, 2, 4});
    layer.one_descale = trial.one_in("one descale", 3);
  }
  if (!v.contains("awkward")) return;
  const auto style = [&](const char* name) {
    return static_cast<Style>(trial.between(name, 0, kStyles - 1));
  };
  layer.q_style = style("q style");
  layer.k_style = style("k style");
  layer.v_style = style("v style");
}

}  // namespace

HeadShape shape_of(const Layer& layer) {
  AttentionProblem p;
  p.latent = layer.latent;
  p.k.width = layer.key_width;
  p.v.width = layer.value_width;
  return shape_of(head_class_of(p));
}

int draw_near_edges(Trial& trial, const std::string& name, int most, const std::vector<int>& edges) {
  const int value = trial.between(name, 0, most);
  const int edge = trial.between(name + " edge", -1, static_cast<int>(edges.size()) - 1);
  const int offset = trial.pick(name + " offset", {0, 1, -1, 0, 1, -1, 2, -2});
  if (edge < 0 || edges[edge] > most) return value;
  return std::clamp(std::max((value + edges[edge] / 2) / edges[edge], 1) * edges[edge] + offset, 0, most);
}

Variants draw_variants(Trial& trial, const Variants& allowed) {
  Variants drawn;
  size_t grouped = 0;
  for (std::vector<std::string> group : variant_groups()) {
    grouped += group.size();
    const std::string name = group[0] + " or other";
    std::erase_if(group, [&](const std::string& variant) { return !allowed.contains(variant); });
    drawn.insert(group.at(trial.between(name, 0, static_cast<int>(group.size()) - 1)));
  }
  for (const std::string& variant : std::span(attention_variants()).subspan(grouped)) {
    if (!allowed.contains(variant) || !trial.one_in(variant + "?", odds_of(variant))) continue;
    if (std::ranges::all_of(drawn, [&](const std::string& other) { return can_combine(variant, other); }))
      drawn.insert(variant);
  }
  return drawn;
}

int draw_page_size(Trial& trial, bool odd) {
  return odd ? trial.pick("odd page size", {3, 5, 7, 12, 24, 48, 100, 129, 384})
             : trial.pick("page size", {1, 1, 2, 4, 8, 16, 16, 32, 64, 64, 128, 256});
}

Layout draw_layout(Trial& trial, const Variants& v) {
  Layout layout{.page_size = draw_page_size(trial, v.contains("odd-pages")),
                .seed = trial.rng("layout").next(),
                .wild_entries = v.contains("poison"),
                .spoil_hidden = v.contains("poison"),
                .shared_pages = v.contains("shared-pages"),
                .joined = v.contains("mla-joined"),
                .leftpad = v.contains("leftpad"),
                .batch_index = v.contains("batch-index"),
                .trimmed = v.contains("key-offsets"),
                .batched = v.contains("batched-q"),
                .slack = v.contains("slack"),
                .strided = v.contains("strided"),
                .int64 = v.contains("int64"),
                .without_lse = v.contains("no-lse")};
  if (v.contains("poison"))
    layout.filler = trial.pick("filler", {Filler::nan, Filler::nan, Filler::infinity});
  if (v.contains("dense")) layout.form = KeyForm::dense;
  if (v.contains("packed")) layout.form = KeyForm::packed;
  if (v.contains("csr")) layout.form = KeyForm::csr;
  return layout;
}

Schedule draw_schedule(Trial& trial, const Variants& v) {
  Schedule schedule;
  if (v.contains("splits")) schedule.num_splits = trial.pick("num_splits", {0, 0, 2, 2, 3, 4, 7, 32, 1000});
  if (v.contains("bad-hint"))
    schedule.hint = trial.pick("hint", {Hint::absent, Hint::too_low, Hint::too_high});
  if (v.contains("small-workspace"))
    schedule.workspace = trial.pick("workspace", {Workspace::least, Workspace::partial});
  return schedule;
}

Scenario draw_scenario(Trial& trial, const Variants& allowed, int64_t work) {
  Scenario scenario{.variants = draw_variants(trial, allowed)};
  const Variants& v = scenario.variants;
  draw_types(v, scenario.layer);
  draw_widths(trial, v, scenario.layer);
  draw_heads(trial, v, scenario.layer);
  draw_reach(trial, v, scenario.layer);
  draw_scores(trial, v, scenario.layer);
  if (v.contains("tree") || v.contains("cascade")) scenario.route = Route::tails;
  if (v.contains("cascade")) scenario.key_part = trial.pick("pass", {KeyPart::listed, KeyPart::tail});
  if (v.contains("tree-mask")) scenario.route = Route::tree_mask;
  if (v.contains("mask")) scenario.route = Route::any_mask;
  scenario.layout = draw_layout(trial, v);
  scenario.schedule = draw_schedule(trial, v);
  scenario.requests = draw_requests(trial, scenario, work);
  return scenario;
}

}  // namespace lockstep::props
