#include "tools/io/attention/compact.h"

#include <cstring>

#include "metadata/attention/keys.h"

namespace lockstep::io {
namespace {

/// A contiguous copy of the listed indices of the first axis.
Tensor take(const Tensor& tensor, const std::vector<int64_t>& indices) {
  Extents shape = tensor.shape;
  shape[0] = std::ssize(indices);
  Tensor taken = Tensor::zeros(tensor.dtype, shape);
  char* target = taken.as<char>();
  for (const int64_t index : indices) {
    Tensor part = tensor.slice(0, index, index + 1);
    if (!part.is_contiguous()) part = part.clone();
    target = std::copy_n(part.as<char>(), part.bytes(), target);
  }
  return taken;
}

/// Rewrites indices of pages, or of slots if `per_page` is the page size. One of a lost page becomes 0.
Tensor renumber(const Tensor& indices, const std::vector<int64_t>& kept, int64_t per_page) {
  if (!indices) return {};
  Tensor result = indices.clone();
  const int64_t count = result.elements();
  const IndexArray old = index_list(result.reshape({count}), "indices");
  for (int64_t i = 0; i < count; ++i) {
    const auto found = std::ranges::lower_bound(kept, old[i] / per_page);
    const bool is_kept = old[i] >= 0 && found != kept.end() && *found == old[i] / per_page;
    const int64_t index = is_kept ? (found - kept.begin()) * per_page + old[i] % per_page : 0;
    std::memcpy(result.as<char>() + i * size_of(result.dtype), &index, size_of(result.dtype));
  }
  return result;
}

std::vector<int64_t> sorted_set(std::vector<int64_t> values) {
  std::ranges::sort(values);
  values.erase(std::unique(values.begin(), values.end()), values.end());
  return values;
}

template <class Cut>
void cut_caches(AttentionArgs& args, const AttentionProblem& p, Cut cut) {
  args.k_cache = cut(args.k_cache);
  args.v_cache = p.latent && !args.qv ? args.k_cache.slice(-1, 0, p.v.width) : cut(args.v_cache);
}

void compact_pages(AttentionArgs& args, const AttentionProblem& p) {
  AttentionProblem wider = p;
  if (p.left >= 0) ++wider.left;
  std::vector<int64_t> pages = slots_read(wider);
  for (int64_t& slot : pages) slot /= p.page_size;
  if (pages.empty() && p.pages > 0) pages = {0};
  pages = sorted_set(std::move(pages));
  cut_caches(args, p, [&](const Tensor& cache) { return take(cache, pages); });
  args.page_table = renumber(args.page_table, pages, 1);
  args.kv_indices = renumber(args.kv_indices, pages, p.page_size);
  args.tail_slots = renumber(args.tail_slots, pages, p.page_size);
}

void compact_rows(AttentionArgs& args, const AttentionProblem& p) {
  std::vector<int64_t> rows;
  int64_t length = 0;
  for (int b = 0; b < p.batch; ++b) {
    const Sequence s = sequence_of(p, b);
    rows.push_back(s.table_row);
    length = std::max(length, p.key_starts ? p.key_starts[b + 1] : s.first_column + s.listed.size());
  }
  if (p.form == KeyForm::packed) {
    cut_caches(args, p, [&](const Tensor& cache) { return cache.slice(0, 0, length); });
  } else {
    rows = sorted_set(std::move(rows));
    cut_caches(args, p, [&](const Tensor& cache) { return take(cache.slice(1, 0, length), rows); });
    args.cache_batch_idx = renumber(args.cache_batch_idx, rows, 1);
  }
}

}  // namespace

std::vector<int64_t> slots_read(const AttentionProblem& p) {
  std::vector<bool> is_read(int64_t{p.pages} * p.page_size);
  for (int b = 0; b < p.batch; ++b) {
    const Sequence s = sequence_of(p, b);
    const auto add = [&](int i, Range keys) {
      for (int key = keys.begin; key < keys.end; ++key) {
        const int slot = slot_of(p, s, i, key);
        if (slot != kNoSlot) is_read[slot] = true;
      }
    };
    add(0, span_of(p, s, {0, s.queries}).meet(s.listed));
    for (int i = 0; p.tail_lens && i < s.queries; ++i) {
      add(i, query_of(p, s, i).visible.meet({s.listed.end, 2 * kMaxPosition}));
    }
  }
  std::vector<int64_t> slots;
  for (int64_t slot = 0; slot < std::ssize(is_read); ++slot) {
    if (is_read[slot]) slots.push_back(slot);
  }
  return slots;
}

AttentionArgs compact(const AttentionArgs& args) {
  const AttentionProblem p = describe(args);
  check_values(p);
  AttentionArgs result = args;
  if (p.table) {
    compact_pages(result, p);
  } else if (!p.tail_lens) {
    compact_rows(result, p);
  }
  return result;
}

}  // namespace lockstep::io
