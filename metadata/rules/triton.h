// The metadata of SGLang's Triton backend: eager, or replayed into a graph's buffers.
#pragma once

#include "metadata/rules/csr.h"
#include "metadata/rules/splits.h"

namespace lockstep::rules {

struct TritonMetadata {
  Batch batch;
  SplitRule split_rule;
  Output kv_indptr, kv_indices, qo_indptr, mask_indptr, max_extend_len, splits;
  Output window_indptr, window_indices, window_splits, window_offsets;

  static TritonMetadata bind(Binder& fields);

  struct Lists {
    Tally keys, window_keys;  ///< Of one row of each request.
  };
  struct Sizes {
    Batch::Sizes totals;
    Lists lists;
  };

  [[nodiscard]] LOCKSTEP_HD bool decodes() const { return !batch.extends() && batch.mode != Mode::verify; }

  template <class Team>
  LOCKSTEP_HD Sizes measure(Team& team) const {
    Sizes sizes{batch.survey(team, team.step, [&](int b, int length, int columns) {
      if (batch.mode == Mode::draft_decode)
        batch.check_branches(team, b, length, columns, batch.added(team.step));
    })};
    sizes.lists = team.template survey<Lists>(batch.size(), [&](int b, Lists& lists) {
      lists.keys.add(listing(b, team.step, kMaxInt).length());
      lists.window_keys.add(listing(b, team.step, window()).length());
    });
    const int64_t rows = batch.capacity() * copies();
    const int64_t tokens = batch.capacity() * batch.fixed_queries();
    const int context = batch.requests.context;
    need_csr(team, kv_indptr, kv_indices, sizes.lists.keys, tokens * context);
    need_csr(team, window_indptr, window_indices, sizes.lists.window_keys,
             tokens * lesser(window(), context));
    need_scan(team, qo_indptr, rows, sizes.totals.queries.sum);
    const int64_t mask_size = batch.draft_tokens * (sizes.totals.lengths.sum + sizes.totals.queries.sum);
    if (mask_indptr) need_scan(team, mask_indptr, rows, mask_size);
    need_list(team, max_extend_len, 1);
    need_list(team, splits, rows);
    need_list(team, window_splits, rows);
    need_list(team, window_offsets, rows);
    return sizes;
  }

  template <class Team>
  LOCKSTEP_HD void write(Team& team, const Sizes& sizes) const {
    const int size = batch.size();
    write_csr(team, kv_indptr, kv_indices, Pool::full, kMaxInt);
    if (window_indptr) write_csr(team, window_indptr, window_indices, Pool::window, window());
    const auto windowed = [&](int b) { return listing(b, team.step, window()).length(); };
    if (window_offsets) {
      write_list(team, window_offsets, size * copies(), [&](int z) {
        return listing(z / copies(), team.step, kMaxInt).length() - windowed(z / copies());
      });
    }
    if (decodes()) {
      split_rule.write(team, splits, size, copies(), sizes.totals.lengths,
                       [&](int b) { return batch.length(b); });
      if (window_splits)
        split_rule.write(team, window_splits, size, copies(), sizes.lists.window_keys, windowed);
      return;
    }
    write_scan(team, qo_indptr, size, [&](int b) { return batch.queries(b); });
    write_number(team, max_extend_len, sizes.totals.queries.max);
    if (mask_indptr)
      write_scan(team, mask_indptr, size, [&](int b) { return Paths::group(batch, b, 0).advance; });
  }

 private:
  [[nodiscard]] LOCKSTEP_HD int copies() const { return decodes() ? batch.fixed_queries() : 1; }

  /// A decode's list includes the query's own token. The extend kernel adds the new tokens itself.
  [[nodiscard]] LOCKSTEP_HD int window() const { return greater(batch.window, 0) + (decodes() ? 1 : 0); }

  /// The last `most` keys of request `b`'s rows.
  [[nodiscard]] LOCKSTEP_HD Listing listing(int b, int step, int most) const {
    const int cached = greater(batch.length(b) - (batch.extends() ? batch.queries(b) : 0), 0);
    const int own = batch.mode == Mode::draft_decode ? lesser(batch.added(step), most) : 0;
    const int count = lesser(cached, most - own);
    return {batch.encoder(b) + cached - count, count, copies(), own};
  }

  template <class Team>
  LOCKSTEP_HD void need_csr(Team& team, const Output& indptr, const Output& indices, const Tally& keys,
                            int64_t graph_size) const {
    if (!indptr) return;
    need_scan(team, indptr, batch.capacity() * copies(), keys.sum * copies());
    need_list(team, indices, batch.in_graph() ? lesser<int64_t>(graph_size, kMaxInt) : 0);
    need_list(team, indices, keys.sum * copies());
  }

  template <class Team>
  LOCKSTEP_HD void write_csr(Team& team, const Output& indptr, const Output& indices, Pool pool,
                             int most) const {
    const auto listing_of = [&](int b) { return listing(b, team.step, most); };
    write_rows(team, batch.requests, pool, indices, listing_of, [&](int b, int k) {
      return batch.branches.column(batch.encoder(b) + batch.length(b), k) +
             greater(batch.added(team.step) - most, 0);
    });
    write_scan(team, indptr, batch.size() * copies(),
               [&](int z) { return listing_of(z / copies()).length(); });
  }
};

}  // namespace lockstep::rules
