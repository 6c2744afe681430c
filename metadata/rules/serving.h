// The serving backend's metadata: one page table for all layer kinds, each query's path, and where K/V go.
#pragma once

#include "metadata/rules/paths.h"

namespace lockstep::rules {

/// What depends on the pool that a layer's cache is in.
struct PoolTables {
  Output page_table;
  Output tail_slots;   ///< [queries, depth]. In draft decode a step uses the first `tail_lens` of each row.
  Output store_slots;  ///< [steps, queries]. -1 for padding, which is all of an idle batch.
};

/// Unlike SGLang's records it copies no leftovers, and all draft steps share its tables.
struct ServingMetadata {
  Batch batch;
  Paths paths;
  int steps = 1;
  bool cascade =
      false;  ///< As in SGLang's cascade, a branch's path starts with its copy of the partial page.
  Output cache_seqlens, cu_seqlens_q, cache_leftpad, tail_lens, encoder_lens;
  Output encoder_page_table;
  PoolTables full, window;

  static ServingMetadata bind(Binder& fields);

  template <class Team>
  LOCKSTEP_HD Batch::Sizes measure(Team& team) const {
    const Batch::Sizes totals = paths.survey(team, batch, steps - 1);
    const Requests& requests = batch.requests;
    const int64_t size = batch.capacity();
    const int64_t queries = batch.in_graph() ? size * batch.fixed_queries() : totals.queries.sum;
    const auto width = [&](int longest) {
      return requests.pages_for(batch.in_graph() ? requests.context : greater(longest, 1));
    };
    team.need(cache_seqlens, steps, size);
    need_scan(team, cu_seqlens_q, size, queries);
    team.need(tail_lens, steps, queries);
    need_list(team, cache_leftpad, size);
    need_list(team, encoder_lens, size);
    team.need(encoder_page_table, size, width(totals.encoder.max));
    const auto need_pool = [&](const PoolTables& tables) {
      team.need(tables.page_table, size, width(totals.spans.max + batch.chained(steps - 1)));
      team.need(tables.tail_slots, queries,
                batch.added(steps - 1) + (moves_partial_page() ? requests.page.value() - 1 : 0));
      team.need(tables.store_slots, steps, queries);
    };
    need_pool(full);
    need_pool(window);
    return totals;
  }

  template <class Team>
  LOCKSTEP_HD void write(Team& team, const Batch::Sizes& totals) const {
    write_pages(team);
    if (batch.is_tree()) write_paths(team);
    team.each(int64_t{steps} * batch.size(), [&](int64_t i) {
      const int step = static_cast<int>(i) / batch.size();
      const int b = static_cast<int>(i) % batch.size();
      // A padding request lists no keys.
      const bool real = batch.requests.is_real(b);
      team.put(cache_seqlens, step, b,
               batch.leftpad(b) + (real ? batch.length(b) + batch.chained(step) - moved(b) : 0));
      if (!encoder_lens || step > 0) return;
      team.put(cache_leftpad, 0, b, batch.leftpad(b));
      team.put(encoder_lens, 0, b, real ? batch.encoder(b) : 0);
    });
    write_scan(team, cu_seqlens_q, batch.size(), [&](int b) { return batch.queries(b); });
    if (!batch.in_graph() || !batch.extends()) return;
    const int64_t used = totals.queries.sum;
    team.each(int64_t{batch.size()} * batch.fixed_queries() - used, [&](int64_t spare) {
      for_pools([&](const PoolTables& tables, Pool) { team.put(tables.store_slots, 0, used + spare, -1); });
    });
  }

  /// The layers run whether or not the batch was valid. With stale slots they would damage the cache.
  template <class Team>
  LOCKSTEP_HD void abandon(Team& team) const {
    for_pools([&](const PoolTables& tables, Pool) {
      const Output& slots = tables.store_slots;
      team.each(int64_t{slots.rows} * slots.columns,
                [&](int64_t i) { team.put(slots, i / slots.columns, i % slots.columns, -1); });
    });
  }

 private:
  [[nodiscard]] LOCKSTEP_HD bool moves_partial_page() const {
    return cascade && batch.mode == Mode::draft_decode && batch.branches.own_pages();
  }
  /// The keys of the prefix that the paths list instead.
  [[nodiscard]] LOCKSTEP_HD int moved(int b) const {
    if (!moves_partial_page() || !batch.requests.is_real(b)) return 0;
    return lesser(batch.branches.partial(batch.encoder(b) + batch.length(b)), batch.length(b));
  }

  template <class Visit>
  LOCKSTEP_HD void for_pools(Visit visit) const {
    visit(full, Pool::full);
    if (window.page_table) visit(window, Pool::window);
  }

  /// The page tables and, outside trees, the slots of the new tokens.
  template <class Team>
  LOCKSTEP_HD void write_pages(Team& team) const {
    const Requests& requests = batch.requests;
    const auto keys = [&](int b) {
      return requests.is_real(b) ? batch.length(b) + batch.chained(steps - 1) : 0;
    };
    const auto group = [&](int b) {
      const int pages = requests.pages_for(greater(batch.leftpad(b) + keys(b), batch.encoder(b)));
      return Group{1, greater(pages, batch.queries(b)), batch.queries(b)};
    };
    team.groups(batch.size(), group, [&](Row row, const auto& tile) {
      const int b = row.item;
      const Source pages = batch.pages(b, keys(b), requests.pages_for(batch.leftpad(b) + keys(b)));
      for_pools([&](const PoolTables& tables, Pool pool) {
        tile.copy(pages, requests.into(pool, requests.page), {tables.page_table, b});
        if (!batch.is_tree()) write_new_slots(team, tile, row, tables.store_slots, pool);
      });
      if (!encoder_page_table) return;
      const int length = batch.encoder(b);
      tile.copy(requests.strided(b, 0, length, requests.pages_for(length), requests.page),
                requests.into(Pool::full, requests.page), {encoder_page_table, b});
    });
  }

  template <class Team, class Tile>
  LOCKSTEP_HD void write_new_slots(Team& team, const Tile& tile, Row row, const Output& slots,
                                   Pool pool) const {
    const int b = row.item;
    const int count = batch.queries(b);
    const bool real = batch.requests.is_real(b) && batch.mode != Mode::idle;
    const Source tokens =
        batch.requests.tokens(b, batch.encoder(b) + batch.length(b) + batch.added(0) - count, count * steps);
    if (real && batch.extends()) return tile.copy(tokens, batch.requests.into(pool), {slots, 0, row.start});
    tile.each(tokens.count, [&](int j) {
      team.put(slots, j / count, row.start + j % count,
               real ? translated(team, tokens, j, batch.requests.into(pool)) : -1);
    });
  }

  template <class Team>
  LOCKSTEP_HD void write_paths(Team& team) const {
    team.groups(
        batch.size(), [&](int b) { return Paths::group(batch, b, 1); },
        [&](Row row, const auto& tile) {
          const bool real = batch.requests.is_real(row.item);
          const Path path =
              real ? paths.of(batch, row, steps - 1) : Path{Source::zeros(batch.added(steps - 1))};
          paths.check(team, tile, batch, row, path);
          const int copied = moved(row.item);
          const bool verifies = batch.mode == Mode::verify;
          int depth = 0;
          for_pools([&](const PoolTables& tables, Pool pool) {
            const auto slot = [&](int j) {
              return translated(team, path.slots, j, batch.requests.into(pool));
            };
            tile.each(copied,
                      [&](int j) { team.put(tables.tail_slots, row.index, j, slot(0) - copied + j); });
            depth = path.walk(tile, [&](int j, int rank) {
              team.put(tables.tail_slots, row.index, copied + rank, slot(j));
            });
            tile.each(steps, [&](int step) {
              team.put(tables.store_slots, step, row.index,
                       real ? slot(verifies ? row.member : batch.added(step) - 1) : -1);
            });
          });
          tile.each(steps, [&](int step) {
            team.put(tail_lens, step, row.index, copied + (verifies ? greater(depth, 1) : batch.added(step)));
          });
        });
  }
};

}  // namespace lockstep::rules
