// local_attn_metadata, in every mode.
#pragma once

#include "metadata/rules/flash_tree.h"
#include "metadata/rules/virtual_batches.h"

namespace lockstep::rules {

struct LocalRecord {
  Output query_starts, key_lens, table, max_queries, max_keys;

  struct Sizes {
    int rows = 0, width = 0;
    int queries = 0, keys = 0;  ///< Of the largest virtual sequences.
  };

  /// The slots for each entry of the table. A path, or a decoder after its encoder, need not fill pages.
  [[nodiscard]] static LOCKSTEP_HD Divisor unit(const Batch& batch) {
    return batch.is_tree() || batch.encoder_lens ? Divisor{} : batch.requests.page;
  }

  template <class Team>
  LOCKSTEP_HD Sizes measure(Team& team, const Batch& batch, const Batch::Sizes& totals) const {
    const Chunks chunks{batch.chunk};
    Sizes sizes{0, chunks.width(totals.lengths.max + batch.added(team.step), unit(batch).value()), 1};
    int64_t rows = batch.capacity() * batch.fixed_queries();
    if (!batch.is_tree()) {
      const auto found = team.template survey<Chunks::Sizes>(
          batch.size(),
          [&](int b, Chunks::Sizes& tallies) { tallies.add(chunks, span(batch, b, team.step)); });
      sizes = {static_cast<int>(found.pieces.sum), sizes.width, found.queries.max, found.keys.max};
      rows = batch.in_graph() ? batch.capacity() * chunks_in_context(batch) : found.pieces.sum;
    }
    need_list(team, query_starts, rows + 1);
    need_list(team, key_lens, rows);
    team.need(table, rows, batch.in_graph() ? unit(batch).divide(batch.chunk) : sizes.width);
    need_list(team, max_queries, 1);
    need_list(team, max_keys, 1);
    return sizes;
  }

  /// For sequences that are no trees. `pages` is the main record's table for local layers.
  template <class Team>
  LOCKSTEP_HD void write(Team& team, const Batch& batch, const Batch::Sizes& totals, const Sizes& sizes,
                         const Output& pages) const {
    write_number(team, max_keys, sizes.keys);
    write_number(team, query_starts, 0);
    const int longest = totals.lengths.max + batch.added(team.step);
    const Divisor step = unit(batch);
    const int fresh = step.cover(longest);
    // A graph's block table is the persistent one, cut at `longest` columns: stale entries may follow.
    const int stale =
        batch.in_graph() ? lesser(longest, batch.requests.pages_for(batch.requests.context)) - fresh : 0;
    const int full_width = batch.in_graph() ? step.divide(batch.chunk) : sizes.width;
    const Chunks chunks{batch.chunk};
    const auto group = [&](int b) {
      return Group{chunks.count(span(batch, b, team.step)), full_width, batch.queries(b)};
    };
    team.groups(batch.size(), group, [&](Row row, const auto& tile) {
      const Span request = span(batch, row.item, team.step);
      const Piece piece = chunks.piece(request, row.member);
      tile.each(1, [&](int) {
        team.put(query_starts, 0, row.index + 1, row.start + piece.first_query + piece.queries);
        team.put(key_lens, 0, row.index, piece.keys);
      });
      const Source head =
          batch.requests.strided(row.item, batch.encoder(row.item), request.keys, fresh, step);
      const Source rest{pages.contents(team.step), row.item, fresh, step.value() == 1 ? 0 : stale};
      copy_chunk(tile, head, batch.requests.into(Pool::window, step), rest, step.divide(piece.first_key),
                 sizes.width, {table, row.index});
      tile.copy(Source::zeros(full_width - sizes.width), {}, {table, row.index, sizes.width});
    });
    if (batch.in_graph()) clear_rest(team, batch, sizes.rows, totals.queries.sum);
  }

  /// For `finish`, in a tree.
  template <class Team>
  LOCKSTEP_HD void find_longest(Team& team, int rows) const {
    const Input lengths = key_lens.contents(team.step);
    const auto add = [&](int z, Tally& tally) { tally.add(static_cast<int>(lengths.at(0, z))); };
    write_number(team, max_keys, team.template survey<Tally>(rows, add).max);
  }

 private:
  [[nodiscard]] static LOCKSTEP_HD Span span(const Batch& batch, int b, int step) {
    return {batch.length(b) + batch.added(step), batch.queries(b)};
  }
  [[nodiscard]] static LOCKSTEP_HD int chunks_in_context(const Batch& batch) {
    return (batch.requests.context - 1) / batch.chunk + 1;
  }

  /// A graph runs a fixed number of virtual sequences, so the spare ones are empty. What follows them is
  /// zero; only the rows that some replay can have written need clearing.
  template <class Team>
  LOCKSTEP_HD void clear_rest(Team& team, const Batch& batch, int rows, int64_t queries) const {
    const int spanned = batch.fixed_queries() > 1 ? (batch.fixed_queries() - 2) / batch.chunk + 2 : 1;
    const int most = lesser(spanned, chunks_in_context(batch));
    const int width = unit(batch).divide(batch.chunk);
    team.table(batch.max_bs * most - rows, width, [&](int spare, const auto& tile) {
      const int row = rows + spare;
      tile.each(1, [&](int) {
        team.put(query_starts, 0, row + 1, row < batch.size() * most ? queries : 0);
        team.put(key_lens, 0, row, 0);
      });
      tile.copy(Source::zeros(width), {}, {table, row});
    });
  }
};

}  // namespace lockstep::rules
