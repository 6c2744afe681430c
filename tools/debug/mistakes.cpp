#include "tools/debug/mistakes.h"

#include <fmt/core.h>

#include "reference/functions.h"

namespace lockstep::debug {
namespace {

using Args = AttentionArgs;

class List {
 public:
  void add(bool possible, std::string name, const std::function<void(Args&)>& edit) {
    if (possible) mistakes.push_back({std::move(name), [edit](Args& args, int /*position*/) { edit(args); }});
  }
  /// For a change that is costly to make.
  void add_tensor(std::string name, Tensor Args::* member, const Tensor& tensor) {
    add(true, std::move(name), [=](Args& args) { args.*member = tensor; });
  }

  std::vector<Mistake> mistakes;
};

/// A float32 copy, with `change` applied to each element.
Tensor mapped(const Tensor& tensor, float (*change)(float)) {
  if (!tensor) return {};
  const Tensor packed = tensor.clone();
  Tensor result = Tensor::zeros(DType::f32, tensor.shape);
  const int64_t count = tensor.elements();
  for (int64_t i = 0; i < count; ++i)
    result.as<float>()[i] = change(load_float(packed.dtype, packed.data, i));
  return result;
}

/// Reads an axis of `a` x `b` entries as `b` x `a`.
Tensor regrouped(const Tensor& tensor, int64_t a, int64_t b, int64_t inner) {
  if (!tensor || tensor.elements() == 0) return tensor;
  return tensor.clone()
      .reshape({tensor.elements() / (a * b * inner), a, b, inner})
      .transpose(1, 2)
      .clone()
      .reshape(tensor.shape);
}

void add_mask_mistakes(const Args& args, const AttentionProblem& p, List& list) {
  const auto window = [](const char* side, const char* count, int seen, int given) {
    return fmt::format("window off by one: one key too {} on the {} (radius {} for {})", count, side, seen,
                       given);
  };
  list.add(p.left >= 0, window("left", "many", p.left + 1, p.left), [](Args& a) { ++a.window_left; });
  list.add(p.left > 0, window("left", "few", p.left - 1, p.left), [](Args& a) { --a.window_left; });
  list.add(p.right > 0, window("right", "many", p.right + 1, p.right), [](Args& a) { ++a.window_right; });
  list.add(p.right > 0, window("right", "few", p.right - 1, p.right), [](Args& a) { --a.window_right; });
  list.add(p.left >= 0, "window ignored", [](Args& a) { a.window_left = -1; });
  for (int tile = 8; tile <= 256 && p.left >= 0; tile *= 2) {
    list.mistakes.push_back(
        {fmt::format("window applied to whole tiles of {} keys only", tile), [tile](Args& a, int position) {
           a.window_left += std::max<int64_t>(position - a.window_left, 0) % tile;
         }});
  }
  list.add(p.right == 0, "causal mask off by one: the next key is seen",
           [](Args& a) { a.causal = false, a.window_right = 1; });
  list.add(p.right == 0, "causal mask ignored", [](Args& a) { a.causal = false, a.window_right = -1; });
  list.add(p.right != 0, "causal mask applied, though causal is false", [](Args& a) { a.causal = true; });
  if (!args.tail_lens && !args.custom_mask) {
    list.add_tensor("mask aligned to the top left, not the bottom right", &Args::query_offsets,
                    Tensor::zeros(DType::i32, {p.batch}));
  }
  list.add(p.chunk > 0, "attention_chunk ignored", [](Args& a) { a.attention_chunk = 0; });
  list.add(args.custom_mask.present, "custom_mask ignored",
           [](Args& a) { a.custom_mask = a.mask_indptr = {}; });
}

void add_score_mistakes(const Args& args, const AttentionProblem& p, List& list) {
  list.add(args.sinks.present, "sink dropped", [](Args& a) { a.sinks = {}; });
  if (args.sinks)
    list.add_tensor("sink counted twice", &Args::sinks,
                    mapped(args.sinks, [](float sink) { return sink + kLn2; }));
  const auto add_scale = [&](const char* name, double scale) {
    list.add(std::abs(scale) <= 1e30, name, [scale](Args& a) { a.softmax_scale = scale; });
  };
  add_scale("scale missing: the scores are not scaled", 1);
  list.add(args.softmax_scale.has_value(), "softmax_scale ignored: the default is used",
           [](Args& a) { a.softmax_scale.reset(); });
  add_scale("scale applied twice", double{p.scale} * p.scale);
  add_scale("scale lacks log2(e): exp2 is used for exp", p.scale * kLn2);
  add_scale("scale has a needless log2(e)", p.scale * kLog2E);
  list.add(p.softcap > 0, "softcap ignored", [](Args& a) { a.softcap = 0; });
  list.add(p.temperature_len > 0, "xai_temperature_len ignored", [](Args& a) { a.xai_temperature_len = 0; });
  for (const auto& [name, member] : kAttentionTensors) {
    if (args.*member && std::string_view(name).ends_with("_descale"))
      list.add_tensor(fmt::format("scale missing: {} is dropped", name), member, {});
  }
}

void add_index_mistakes(const Args& args, const AttentionProblem& p, List& list) {
  if (args.cache_seqlens) {
    const Tensor lengths = args.cache_seqlens.clone().reshape({p.batch, 1});
    const auto changed = [&](int by) {
      return rewritten(lengths, [by](int64_t, int64_t, int64_t length) { return length + by; })
          .reshape({p.batch});
    };
    list.add_tensor("length off by one: the last key is missed", &Args::cache_seqlens, changed(-1));
    list.add_tensor("length off by one: a key past the end is read", &Args::cache_seqlens, changed(1));
  }
  if (!args.page_table) return;
  const int64_t width = args.page_table.shape[1];
  const auto add_table = [&](const char* name,
                             const std::function<int64_t(int64_t, int64_t, int64_t)>& entry) {
    list.add_tensor(name, &Args::page_table, rewritten(args.page_table, entry));
  };
  add_table("wrong page: page_table is ignored, and pages are read in order",
            [&](int64_t row, int64_t column, int64_t) { return row * width + column; });
  add_table("wrong page: every request reads row 0 of page_table",
            [&](int64_t, int64_t column, int64_t) { return p.table.at(0, column); });
  add_table("wrong page: each page number is one too high",
            [](int64_t, int64_t, int64_t page) { return page + 1; });
  add_table("wrong page: each page number is one too low",
            [](int64_t, int64_t, int64_t page) { return page - 1; });
}

void add_head_mistake(const Args& args, const AttentionProblem& p, List& list) {
  if (p.group == 1 || p.kv_heads == 1 || p.latent) return;
  const auto by_kv_head = [p](const Tensor& tensor, int64_t inner) {
    return regrouped(tensor, p.group, p.kv_heads, inner);
  };
  list.mistakes.push_back({"wrong KV head: query head h uses KV head h mod kv_heads",
                           [q = by_kv_head(args.q, p.q.width), sinks = by_kv_head(args.sinks, 1)](
                               Args& a, int /*position*/) { a.q = q, a.sinks = sinks; },
                           [by_kv_head](AttentionResult& r) {
                             r = {by_kv_head(r.out, r.out.shape[-1]), by_kv_head(r.lse, r.out.shape[-3])};
                           }});
}

void add_lse_mistakes(List& list) {
  const auto add = [&](const char* name, void (*mend)(AttentionResult&)) {
    list.mistakes.push_back({name, {}, mend});
  };
  add("LSE in base 2, not the natural logarithm",
      [](AttentionResult& r) { r.lse = mapped(r.lse, [](float lse) { return lse * kLn2; }); });
  add("LSE layout: the token and head axes are swapped",
      [](AttentionResult& r) { r.lse = regrouped(r.lse, r.out.shape[-3], r.out.shape[-2], 1); });
  add("LSE of a row without keys is +inf, not -inf", [](AttentionResult& r) {
    r.lse = mapped(r.lse, [](float lse) { return std::isinf(lse) ? -INFINITY : lse; });
  });
}

}  // namespace

Tensor rewritten(const Tensor& table, const std::function<int64_t(int64_t, int64_t, int64_t)>& entry) {
  const IndexArray old = index_matrix(table, "table");
  Tensor result = Tensor::zeros(DType::i64, table.shape);
  auto* next = result.as<int64_t>();
  for (int64_t row = 0; row < table.shape[0]; ++row) {
    for (int64_t column = 0; column < table.shape[1]; ++column)
      *next++ = entry(row, column, old.at(row, column));
  }
  return result;
}

std::vector<Mistake> usual_mistakes(const AttentionArgs& args) {
  const AttentionProblem p = describe(args);
  List list;
  add_lse_mistakes(list);
  add_mask_mistakes(args, p, list);
  add_score_mistakes(args, p, list);
  add_index_mistakes(args, p, list);
  add_head_mistake(args, p, list);
  return list.mistakes;
}

}  // namespace lockstep::debug
