#include "tools/debug/cuts.h"

#include "metadata/attention/keys.h"
#include "metadata/error.h"
#include "tools/io/attention/compact.h"

namespace lockstep::debug {
namespace {

using Args = AttentionArgs;

Tensor index_tensor(const std::vector<int32_t>& values) { return Tensor::of(DType::i32, values); }

void slice(Tensor& tensor, int axis, Range kept) {
  if (tensor) tensor = tensor.slice(axis, kept.begin, kept.end);
}

/// Along an axis of the tensors that are shaped like q, and along the LSE's matching one.
void slice_rows(Specimen& s, int axis, int lse_axis, Range kept) {
  for (Tensor* tensor : {&s.args.q, &s.args.qv, &s.result.out}) slice(*tensor, axis, kept);
  slice(s.result.lse, lse_axis, kept);
}

void slice_descales(Args& a, int axis, Range kept) {
  for (Tensor* descale : {&a.q_descale, &a.k_descale, &a.v_descale}) {
    if (*descale && descale->elements() > 1) slice(*descale, axis, kept);
  }
}

void slice_tails(Args& a, Range tokens) {
  slice(a.tail_slots, 0, tokens);
  slice(a.tail_lens, 0, tokens);
}

bool keep_requests(Specimen& s, const AttentionProblem& p, Range kept) {
  Args& a = s.args;
  const int first_token = sequence_of(p, kept.begin).first_token;
  std::vector<int32_t> starts{0};
  std::vector<int32_t> rows;
  for (int b = kept.begin; b < kept.end; ++b) {
    starts.push_back(starts.back() + sequence_of(p, b).queries);
    rows.push_back(b);
  }
  const Range tokens{first_token, first_token + starts.back()};
  slice_tails(a, tokens);
  slice_rows(s, 0, a.cu_seqlens_q ? -1 : 0, a.cu_seqlens_q ? tokens : kept);
  if (a.cu_seqlens_q) a.cu_seqlens_q = index_tensor(starts);
  if (a.cache_batch_idx || p.form == KeyForm::paged) {
    slice(a.cache_batch_idx ? a.cache_batch_idx : a.page_table, 0, kept);
  } else if (p.form == KeyForm::dense && a.tail_slots) {
    a.cache_batch_idx = index_tensor(rows);
  } else if (p.form == KeyForm::dense) {
    for (Tensor* cache : {&a.k_cache, &a.v_cache}) slice(*cache, 0, kept);
  }
  for (Tensor* list : {&a.cache_seqlens, &a.cache_leftpad, &a.key_offsets, &a.query_offsets})
    slice(*list, 0, kept);
  for (Tensor* bounds : {&a.cu_seqlens_k, &a.kv_indptr, &a.mask_indptr})
    slice(*bounds, 0, {kept.begin, kept.end + 1});
  slice_descales(a, 0, kept);
  return true;
}

void keep_heads(Specimen& s, Range kept) {
  slice_rows(s, -2, -2, kept);
  slice(s.args.sinks, 0, kept);
}

bool keep_kv_heads(Specimen& s, const AttentionProblem& p, Range kept) {
  keep_heads(s, {kept.begin * p.group, kept.end * p.group});
  for (Tensor* cache : {&s.args.k_cache, &s.args.v_cache}) slice(*cache, -2, kept);
  slice_descales(s.args, 1, kept);
  return true;
}

bool keep_group(Specimen& s, const AttentionProblem& p, Range kept) {
  if (p.kv_heads == 1) keep_heads(s, kept);
  return p.kv_heads == 1;
}

/// For a batch of one.
void drop_last_keys(Args& a, const AttentionProblem& p, int count) {
  const int pad = p.cache_leftpad ? static_cast<int>(p.cache_leftpad[0]) : 0;
  const int length = pad + std::max(sequence_of(p, 0).listed.size() - count, 0);
  if (p.form == KeyForm::packed && !a.cache_seqlens) {
    const int start = static_cast<int>(p.key_starts[0]);
    a.cu_seqlens_k = index_tensor({start, start + length});
  } else {
    a.cache_seqlens = index_tensor({length});
  }
}

bool keep_queries(Specimen& s, const AttentionProblem& p, Range kept) {
  Args& a = s.args;
  const Sequence sequence = sequence_of(p, 0);
  const int later = sequence.queries - kept.end;
  const bool by_position = p.left >= 0 || p.right >= 0 || p.chunk > 0 || p.temperature_len > 0;
  if (p.batch > 1 || a.custom_mask) return false;
  if (a.query_offsets) {
    a.query_offsets = index_tensor({sequence.first_position + kept.begin});
  } else if (later > 0 && by_position && !a.tail_lens) {
    // Queries are aligned with the last keys, so the keys of the later ones go too.
    if (p.right != 0 || later > sequence.listed.size()) return false;
    drop_last_keys(a, p, later);
  }
  slice_tails(a, kept);
  slice_rows(s, -3, -1, kept);
  if (a.cu_seqlens_q) a.cu_seqlens_q = index_tensor({0, kept.size()});
  if (a.max_seqlen_q > 0) a.max_seqlen_q = kept.size();
  return true;
}

bool keep_keys(Specimen& s, const AttentionProblem& p, Range kept) {
  if (p.batch > 1 || s.args.custom_mask || kept.begin > 0) return false;
  drop_last_keys(s.args, p, sequence_of(p, 0).listed.size() - kept.end);
  return true;
}

bool keep_window(Specimen& s, const AttentionProblem& /*p*/, Range kept) {
  s.args.window_left = kept.size();
  return kept.begin == 0;
}

struct Dimension {
  int (*size)(const AttentionProblem&);
  /// False if this cut is not possible.
  bool (*keep)(Specimen&, const AttentionProblem&, Range);
  bool needs_rerun = false;
};

constexpr auto kDimensions = std::to_array<Dimension>({
    {[](const AttentionProblem& p) { return p.batch; }, keep_requests},
    {[](const AttentionProblem& p) { return p.kv_heads; }, keep_kv_heads},
    {[](const AttentionProblem& p) { return p.group; }, keep_group},
    {[](const AttentionProblem& p) { return sequence_of(p, 0).queries; }, keep_queries},
    {[](const AttentionProblem& p) { return p.left; }, keep_window, true},
    {[](const AttentionProblem& p) { return sequence_of(p, 0).listed.size(); }, keep_keys, true},
});

constexpr auto kDroppedOptions = std::to_array<void (*)(Args&)>({
    [](Args& a) { a.sinks = {}; },
    [](Args& a) { a.q_descale = a.k_descale = a.v_descale = {}; },
    [](Args& a) { a.softmax_scale.reset(); },
    [](Args& a) { a.softcap = 0; },
    [](Args& a) { a.xai_temperature_len = 0; },
    [](Args& a) { a.attention_chunk = 0; },
    [](Args& a) { a.window_left = a.window_right = -1; },
    [](Args& a) { a.num_splits = 0; },
});

/// A cut can bring a table entry that was never used into view.
bool is_valid(const Args& args) {
  try {
    check_values(describe(args));
    return true;
  } catch (const InputError&) {
    return false;
  }
}

class Cutter {
 public:
  Cutter(Specimen specimen, const Fails& fails) : best(std::move(specimen)), fails_(fails) {}

  bool offer(const Specimen& candidate) {
    const bool accepted = is_valid(candidate.args) && fails_(candidate);
    if (accepted) best = candidate;
    return accepted;
  }

  /// Takes ever smaller bites from either end.
  bool cut(const Dimension& dimension) {
    const AttentionProblem p = describe(best.args);
    const int size = dimension.size(p);
    for (int bite = size / 2; bite > 0; bite /= 2) {
      for (const Range kept : {Range{0, size - bite}, Range{bite, size}}) {
        Specimen candidate = best;
        if (dimension.keep(candidate, p, kept) && offer(candidate)) return true;
      }
    }
    return false;
  }

  Specimen best;

 private:
  const Fails& fails_;
};

}  // namespace

Specimen cut_down(Specimen specimen, const Fails& fails, bool can_rerun) {
  Cutter cutter(std::move(specimen), fails);
  for (bool changed = true; changed;) {
    changed = false;
    for (const Dimension& dimension : kDimensions) {
      while ((can_rerun || !dimension.needs_rerun) && cutter.cut(dimension)) changed = true;
    }
  }
  for (const auto drop : kDroppedOptions) {
    Specimen candidate = cutter.best;
    drop(candidate.args);
    if (can_rerun) cutter.offer(candidate);
  }
  cutter.offer({io::compact(cutter.best.args), cutter.best.result});
  return cutter.best;
}

}  // namespace lockstep::debug
