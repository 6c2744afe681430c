// The FlashAttention records that have one sequence for each node of a tree or branch of a draft.
#pragma once

#include "metadata/rules/paths.h"

namespace lockstep::rules {

/// What flash_attn_with_kvcache takes.
struct Record {
  Output cache_seqlens, max_seq_len_q, cu_seqlens_q, cu_seqlens_k, page_table;

  /// `queries` and `keys` are the totals of the two scans.
  template <class Team>
  LOCKSTEP_HD void need(Team& team, int64_t rows, int64_t width, int64_t queries, int64_t keys) const {
    need_list(team, cache_seqlens, rows);
    need_list(team, max_seq_len_q, 1);
    need_scan(team, cu_seqlens_q, rows, queries);
    need_scan(team, cu_seqlens_k, rows, keys);
    team.need(page_table, rows, width);
  }

  template <class Team>
  LOCKSTEP_HD void write_single_queries(Team& team, int rows) const {
    write_number(team, max_seq_len_q, 1);
    write_ramp(team, cu_seqlens_q, rows, 1);
  }

  /// For `finish`.
  template <class Team>
  LOCKSTEP_HD void scan_lengths(Team& team, int rows) const {
    const Input lengths = cache_seqlens.contents(team.step);
    write_scan(team, cu_seqlens_k, rows, [&](int z) { return lengths.at(0, z); });
  }
};

/// The pages of a branch's slots, each once, as far as `width` goes.
template <class Team, class Tile>
LOCKSTEP_HD void write_branch_pages(Team& team, const Tile& tile, const Source& slots,
                                    const Translation& to_page, int width, const Target& to) {
  const auto starts_page = [&](int u) { return u == 0 || to_page(slots[u]) != to_page(slots[u - 1]); };
  tile.select(slots.count, starts_page, [&](int u, int rank) {
    if (rank < width) team.put(to.output, to.row, rank, translated(team, slots, u, to_page));
  });
}

/// The cascade's second pass. Verify lists slots, and draft decode pages.
struct ExpandRecord : Record {
  [[nodiscard]] static LOCKSTEP_HD int width(const Batch& batch, int step) {
    if (batch.mode == Mode::verify) return batch.draft_tokens;
    if (batch.in_graph()) return batch.added(step) + 1;
    return batch.branches.own_pages() ? batch.branches.steps : batch.added(step);
  }

  template <class Team>
  LOCKSTEP_HD void measure(Team& team, const Batch& batch) const {
    const int64_t rows = batch.capacity() * batch.fixed_queries();
    need(team, rows, width(batch, team.step), rows, rows * batch.added(team.step));
  }

  template <class Team>
  LOCKSTEP_HD void write(Team& team, const Batch& batch, const Paths& paths) const {
    const int rows = batch.size() * batch.fixed_queries();
    write_single_queries(team, rows);
    if (batch.mode == Mode::draft_decode) write_ramp(team, cu_seqlens_k, rows, batch.added(team.step));
    const auto group = [&](int b) { return Paths::group(batch, b, 1); };
    team.groups(batch.size(), group, [&](Row row, const auto& tile) {
      const Path path = paths.of(batch, row, team.step);
      paths.check(team, tile, batch, row, path);
      const int length = batch.mode == Mode::verify ? write_node(team, tile, batch, row, path)
                                                    : write_branch(team, tile, batch, row, paths);
      tile.each(1, [&](int) { team.put(cache_seqlens, 0, row.index, length); });
    });
  }

 private:
  /// The slots that the node sees, then the others.
  template <class Team, class Tile>
  LOCKSTEP_HD int write_node(Team& team, const Tile& tile, const Batch& batch, Row row,
                             const Path& path) const {
    const auto put = [&](int j, int column) {
      team.put(page_table, row.index, column,
               translated(team, path.slots, j, batch.requests.into(Pool::full)));
    };
    const int depth = path.walk(tile, put);
    tile.select(
        path.slots.count, [&](int j) { return !path.has(j); },
        [&](int j, int rank) { put(j, depth + rank); });
    return depth;
  }

  template <class Team, class Tile>
  LOCKSTEP_HD int write_branch(Team& team, const Tile& tile, const Batch& batch, Row row,
                               const Paths& paths) const {
    const int tokens = batch.added(team.step);
    if (batch.requests.is_real(row.item)) {
      const Source slots = paths.branch(batch, row);
      const Translation to_page = batch.requests.into(Pool::full, batch.requests.page);
      if (batch.branches.own_pages()) {
        write_branch_pages(team, tile, slots, to_page, width(batch, team.step), {page_table, row.index});
      } else {
        tile.each(tokens,
                  [&](int u) { team.put(page_table, row.index, u, translated(team, slots, u, to_page)); });
      }
    }
    return batch.branches.partial(batch.length(row.item)) + tokens;
  }
};

/// Lists each query's history, or with a `chunk` the last chunk of it, as slots of the window pool.
template <class Team>
LOCKSTEP_HD void write_histories(Team& team, const Batch& batch, const Paths& paths, int chunk,
                                 const Output& lengths, const Output& table) {
  const Translation translation = batch.requests.into(Pool::window);
  const auto group = [&](int b) {
    return Paths::group(batch, b, lesser(batch.length(b), chunk > 0 ? chunk : kMaxInt));
  };
  team.groups(batch.size(), group, [&](Row row, const auto& tile) {
    const Path path = paths.of(batch, row, team.step);
    const int prefix = batch.length(row.item);
    const int end = prefix + path.depth(tile);
    const int begin = chunk > 0 ? greater(end - 1, 0) / chunk * chunk : 0;
    tile.copy(batch.requests.tokens(row.item, batch.encoder(row.item), prefix).part(begin, prefix),
              translation, {table, row.index});
    path.walk(tile, [&](int j, int rank) {
      const int column = prefix + rank - begin;
      if (column >= 0) team.put(table, row.index, column, translated(team, path.slots, j, translation));
    });
    tile.each(1, [&](int) { team.put(lengths, 0, row.index, end - begin); });
  });
}

}  // namespace lockstep::rules
