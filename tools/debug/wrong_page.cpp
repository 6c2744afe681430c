// Searches for one wrong entry of a page table. Attention over a page is a term of the row's two sums, so
// each page is computed once, and trying an exchange costs a few additions.
#include <fmt/core.h>

#include <cmath>
#include <map>

#include "tools/debug/mistakes.h"

namespace lockstep::debug {
namespace {

constexpr int64_t kMaxCacheElements = 1 << 26;
constexpr int64_t kMaxExchanges = 1 << 24;
constexpr int kColumns = 8;  // Of the output: enough to tell pages apart.

/// Sums of exp(logit - origin), times each value column and then times 1.
using Sums = std::array<double, kColumns + 1>;

struct Entry {
  int64_t column = 0;
  int page = 0;
  Range offsets;  ///< That the query sees.
};

std::vector<Entry> entries_of(const AttentionProblem& p, const QueryIndex& query) {
  const Sequence& s = query.sequence;
  std::vector<Entry> entries;
  for (const VisibleKey& key : visible_keys(p, query)) {
    const int64_t column = (s.first_column + key.position - s.listed.begin) / p.page_size;
    if (entries.empty() || entries.back().column != column)
      entries.push_back({column, key.place.page, {key.place.offset, 0}});
    entries.back().offsets.end = key.place.offset + 1;
  }
  return entries;
}

class Search {
 public:
  Search(const AttentionArgs& args, const QueryIndex& query, int head)
      : args_(args), p_(describe(args)), listed_(oracle_query(p_, query)), head_(head) {
    const reference::OracleResult right = reference::oracle_attention(args, {&listed_, 1});
    origin_ = row_of(right, head).lse;
    whole_ = sums_of(row_of(right, head));
    args_.sinks = {};
  }

  /// The squared distance from `wanted` if the entry named `page`.
  double misfit(const Entry& entry, const std::vector<Sums>& pages, int page, const Sums& wanted) const {
    const auto sum = [&](int d) { return whole_[d] - pages[entry.page][d] + pages[page][d]; };
    double squares = 0;
    for (int d = 0; d < kColumns; ++d) squares += std::pow(sum(d) / sum(kColumns) - wanted[d], 2);
    return squares;
  }

  /// Each page's sums over some of its offsets.
  const std::vector<Sums>& pages_at(Range offsets) {
    std::vector<Sums>& sums = known_[{offsets.begin, offsets.end}];
    if (!sums.empty()) return sums;
    std::vector<reference::OracleQuery> parts(p_.pages,
                                              {listed_.sequence, listed_.token, listed_.position, {}});
    for (int64_t page = 0; page < p_.pages; ++page) {
      for (int offset = offsets.begin; offset < offsets.end; ++offset)
        parts[page].slots.push_back(page * p_.page_size + offset);
    }
    const reference::OracleResult result = reference::oracle_attention(args_, parts);
    for (int64_t page = 0; page < p_.pages; ++page)
      sums.push_back(sums_of(row_of(result, page * p_.heads + head_)));
    return sums;
  }

 private:
  [[nodiscard]] Sums sums_of(const ExactRow& row) const {
    Sums sums{};
    sums[kColumns] = std::exp(row.lse - origin_);
    for (int d = 0; d < kColumns; ++d) sums[d] = row.out[d] * sums[kColumns];
    return sums;
  }

  AttentionArgs args_;
  AttentionProblem p_;
  reference::OracleQuery listed_;
  int head_;
  double origin_ = 0;
  Sums whole_{};
  std::map<std::pair<int, int>, std::vector<Sums>> known_;
};

}  // namespace

std::optional<Mistake> wrong_page(const AttentionArgs& args, const QueryIndex& query, int head,
                                  const io::ResultRows& actual) {
  const AttentionProblem p = describe(args);
  if (!args.page_table || args.tail_lens || args.custom_mask) return std::nullopt;
  const std::vector<Entry> entries = entries_of(p, query);
  const int64_t elements = std::max(args.k_cache.elements(), int64_t{p.pages} * p.heads * p.v.width);
  if (elements > kMaxCacheElements || std::ssize(entries) * p.pages > kMaxExchanges) return std::nullopt;
  Sums wanted{};
  for (int d = 0; d < kColumns; ++d) wanted[d] = actual.out_at(int64_t{query.token()} * p.heads + head, d);
  Search search(args, query, head);
  double least = INFINITY;
  std::optional<Entry> best;
  for (const Entry& entry : entries) {
    const std::vector<Sums>& pages = search.pages_at(entry.offsets);
    for (int page = 0; page < p.pages; ++page) {
      const double misfit = search.misfit(entry, pages, page, wanted);
      if (page != entry.page && misfit < least) least = misfit, best = Entry{entry.column, page};
    }
  }
  if (!best) return std::nullopt;
  const int table_row = query.sequence.table_row;
  const Tensor table = rewritten(args.page_table, [&](int64_t row, int64_t column, int64_t page) {
    return row == table_row && column == best->column ? best->page : page;
  });
  return Mistake{fmt::format("wrong page: page {} is read for page_table[{}][{}], which is {}", best->page,
                             table_row, best->column, p.table.at(table_row, best->column)),
                 [table](AttentionArgs& a, int /*position*/) { a.page_table = table; }};
}

}  // namespace lockstep::debug
