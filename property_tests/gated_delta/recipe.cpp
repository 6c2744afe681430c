#include "property_tests/gated_delta/recipe.h"

#include <fmt/format.h>

#include <cmath>
#include <numeric>

#include "reference/formats.h"

namespace lockstep::props {
namespace {

using namespace gated_delta;

int draw_head_size(Trial& trial, const char* name) {
  if (trial.one_in(fmt::format("any {}", name), 3)) return 8 * trial.between(name, 1, kMaxHeadSize / 8);
  return trial.pick(name, {16, 64, 128, 128});
}

void draw_lengths(Trial& trial, DeltaRecipe& r) {
  const bool crowd = trial.one_in("crowd", 12);
  const int longest = crowd ? 3 : (r.form == Form::chunked ? 330 : 20);
  r.packed = !trial.one_in("dense", 4);
  r.lengths.resize(crowd ? trial.between("sequences", 30, 70) : trial.between("sequences", 1, 3));
  for (int& length : r.lengths) {
    length = trial.between("length", 0, longest);
    if (trial.one_in("edge", 3))
      length = std::min(longest, trial.pick("edge length", {1, 0, 1, 8, 63, 64, 65, 128}));
    if (!r.packed) length = r.lengths[0];
  }
  if (r.packed && trial.one_in("padding", 5)) r.padding = trial.between("padding tokens", 1, 70);
  if (!r.packed) trial.tag("dense batch");
  if (crowd) trial.tag("30 or more sequences");
}

void draw_gates(Trial& trial, DeltaRecipe& r) {
  r.gate_type = trial.pick("gate type", {DType::f32, DType::f32, DType::bf16, DType::f16});
  r.gates = trial.pick("gates", {Gates::given, Gates::given, Gates::raw, Gates::absent});
  r.gate_size = trial.pick("gate size", {0.1F, 0.003F, 0.02F, 1.0F, 30.0F});
  r.resets = trial.one_in("resets", 8);
  r.betas = trial.pick("betas", {Gates::given, Gates::given, Gates::raw, Gates::absent});
  r.allow_neg_eigval = r.betas == Gates::raw && trial.one_in("negative eigenvalues", 4);
  if (r.gates == Gates::raw || r.betas == Gates::raw) trial.tag("gating in the kernel");
  if (r.form == Form::chunked) return;
  r.beta_by_column = trial.one_in("beta by column", 6);
  r.gk = trial.one_in("gk", 6);
  r.gv = trial.one_in("gv", 8);
  if (r.beta_by_column || r.gk || r.gv) trial.tag("vector gates");
}

std::string text_of(const DeltaRecipe& r) {
  constexpr std::array kGates{"given", "absent", "raw"};
  constexpr std::array kStates{"none", "given", "in a pool"};
  return fmt::format(
      "{}, {} key heads with {} value heads each, sizes {}/{}, lengths [{}], g {}, beta {}, states {}",
      name_of(r.type), r.key_heads, r.group, r.dk, r.dv, fmt::join(r.lengths, ", "),
      kGates.at(static_cast<int>(r.gates)), kGates.at(static_cast<int>(r.betas)),
      kStates.at(static_cast<int>(r.states)));
}

/// Fills tensors whose first axes are the recipe's batch and tokens.
class Filler {
 public:
  Filler(const DeltaRecipe& recipe, Rng rng)
      : r_(recipe), rng_(rng), tokens_(std::accumulate(recipe.lengths.begin(), recipe.lengths.end(), 0)) {}

  /// A width of 0 gives numbers instead of vectors. `value` takes the column.
  template <class Value>
  Tensor tokens(DType type, int heads, int width, const Value& value) const {
    const int64_t outer = r_.packed ? 1 : std::ssize(r_.lengths);
    const int64_t length = r_.packed ? tokens_ + r_.padding : r_.lengths[0];
    const Tensor tensor = Tensor::zeros(
        type, width == 0 ? Extents{outer, length, heads} : Extents{outer, length, heads, width});
    const int columns = std::max(width, 1);
    const int64_t used = int64_t{tokens_} * heads * columns;
    for (int64_t i = 0, all = tensor.elements(); i < all; ++i) {
      store_float(type, tensor.data, i, i < used ? value(static_cast<int>(i % columns)) : NAN);
    }
    return tensor;
  }

  Tensor normal(DType type, int heads, int width, float size) {
    return tokens(type, heads, width, [&](int /*column*/) { return size * rng_.normal(); });
  }

  /// Keys that are not normalised are short enough for the recurrence to be stable.
  Tensor keys() {
    const float size = r_.normalise ? 1 : 0.6F / std::sqrt(r_.dk * (1 + r_.likeness * r_.likeness));
    return tokens(r_.type, r_.key_heads, r_.dk, [&](int column) {
      return size * (rng_.normal() + (column % 3 == 0 ? -1 : 1) * r_.likeness);
    });
  }

  Tensor values() { return normal(r_.type, heads(), r_.dv, r_.value_size); }

  Tensor gates(int width) {
    return tokens(r_.gate_type, heads(), width, [&](int /*column*/) {
      return r_.resets && rng_.below(40) == 0 ? -INFINITY : -r_.gate_size * std::abs(rng_.normal());
    });
  }

  Tensor betas(int width) {
    return tokens(r_.gate_type, heads(), width,
                  [&](int /*column*/) { return rng_.between(0, 1000) / 1000.0F; });
  }

  [[nodiscard]] Tensor indices(const std::vector<int64_t>& values) const {
    if (r_.index_type == DType::i64) return Tensor::of(DType::i64, values);
    return Tensor::of(DType::i32, std::vector<int32_t>(values.begin(), values.end()));
  }

  [[nodiscard]] Tensor cu_seqlens() const {
    std::vector<int64_t> starts{0};
    for (const int length : r_.lengths) starts.push_back(starts.back() + length);
    return r_.packed ? indices(starts) : Tensor{};
  }

  void add_gates(Args& args) {
    if (r_.gates == Gates::given) args.g = gates(0);
    if (r_.gates == Gates::raw) {
      args.g = normal(r_.gate_type, heads(), 0, r_.gate_size > 1 ? 15 : 2);
      args.A_log = normal_tensor(rng_, DType::f32, {heads()});
      for (float& a : std::span(args.A_log.as<float>(), heads())) a -= r_.gate_size < 1 ? 3 : 0;
      args.dt_bias = normal_tensor(rng_, r_.gate_type, {heads()});
    }
    const int beta_width = r_.beta_by_column ? r_.dv : 0;
    if (r_.betas == Gates::given) args.beta = betas(beta_width);
    if (r_.betas == Gates::raw) args.beta = normal(r_.gate_type, heads(), beta_width, 2);
    if (r_.gk) args.gk = gates(r_.dk);
    if (r_.gv) args.gv = gates(r_.dv);
  }

  void add_states(Args& args) {
    if (r_.states == States::none) return;
    std::vector<int64_t> rows(r_.lengths.size() + (r_.states == States::pool ? 2 : 0));
    args.initial_state =
        normal_tensor(rng_, DType::f32, state_shape(args, std::ssize(rows)), r_.value_size / 2);
    if (r_.states != States::pool) return;
    std::iota(rows.begin(), rows.end(), 0);
    rng_.shuffle(rows);
    rows.resize(r_.lengths.size());
    if (r_.stateless_first) rows[0] = kNoState;
    args.initial_state_indices = indices(rows);
  }

  [[nodiscard]] int heads() const { return r_.key_heads * r_.group; }

 private:
  const DeltaRecipe& r_;
  Rng rng_;
  int tokens_;
};

}  // namespace

DeltaRecipe draw_recipe(Trial& trial, Form form) {
  DeltaRecipe r{form};
  r.type = trial.pick("type", {DType::bf16, DType::f16, form == Form::chunked ? DType::bf16 : DType::f32});
  r.index_type = trial.pick("index type", {DType::i32, DType::i64});
  r.key_heads = trial.pick("key heads", {1, 1, 2});
  r.group = trial.pick("group", {1, 1, 2, 2, 3, 4, 5});
  r.dk = draw_head_size(trial, "dk");
  r.dv = draw_head_size(trial, "dv");
  draw_lengths(trial, r);
  r.normalise = !trial.one_in("bare keys", 3);
  r.likeness = trial.pick("likeness", {0.0F, 0.0F, 0.5F, 2.0F});
  draw_gates(trial, r);
  r.states = trial.pick("states", {States::none, States::own, States::pool});
  r.stateless_first = r.states == States::pool && trial.one_in("stateless", 4);
  r.state_v_first = trial.one_in("state_v_first", 3);
  if (trial.one_in("scale", 4)) r.scale = trial.pick("scale value", {1.0, 0.3, -0.05});
  trial.tag(fmt::format("{} delta rule", name_of(form)));
  if (r.states == States::pool) trial.tag("state pool");
  trial.note(text_of(r));
  return r;
}

Args make_args(const DeltaRecipe& recipe, Rng rng) {
  Filler fill(recipe, rng);
  Args args{.form = recipe.form,
            .q = fill.keys(),
            .k = fill.keys(),
            .v = fill.values(),
            .cu_seqlens = fill.cu_seqlens(),
            .scale = recipe.scale,
            .use_qk_l2norm_in_kernel = recipe.normalise,
            .use_gate_in_kernel = recipe.gates == Gates::raw,
            .use_beta_sigmoid_in_kernel = recipe.betas == Gates::raw,
            .allow_neg_eigval = recipe.allow_neg_eigval,
            .state_v_first = recipe.state_v_first};
  fill.add_gates(args);
  fill.add_states(args);
  return args;
}

WuArgs make_w_u_args(const DeltaRecipe& recipe, Rng rng) {
  Filler fill(recipe, rng);
  return {fill.keys(),
          fill.values(),
          fill.betas(0),
          fill.gates(0),
          fill.normal(recipe.type, fill.heads(), kChunk, 0.2F),
          fill.cu_seqlens()};
}

Tensor tokens_of(const Tensor& tensor, const Span& span, int begin, int end) {
  if (!tensor) return {};
  return tensor.slice(0, span.outer, span.outer + 1).slice(1, span.first + begin, span.first + end);
}

Args part_of(const Args& whole, int sequence, int begin, int end, const Tensor& state) {
  const Span span = describe(whole).batch.sequence(sequence);
  Args part = whole;
  for (Tensor* tensor : {&part.q, &part.k, &part.v, &part.g, &part.beta, &part.gk, &part.gv}) {
    *tensor = tokens_of(*tensor, span, begin, end);
  }
  part.cu_seqlens = part.initial_state_indices = {};
  part.initial_state = state;
  return part;
}

}  // namespace lockstep::props
