// Local attention as plain causal attention: every chunk that holds a query becomes a sequence of its own.
#pragma once

#include "metadata/transform/binder.h"
#include "metadata/transform/team.h"

namespace lockstep::rules {

/// A request whose queries are the last of its keys. In a padding request they may outnumber the keys.
struct Span {
  int keys = 0, queries = 0;
};

/// One virtual sequence.
struct Piece {
  int first_key = 0, keys = 0;
  int first_query = 0, queries = 0;  ///< Among the request's.
};

struct Chunks {
  int size = 1;

  [[nodiscard]] LOCKSTEP_HD int first(Span span) const { return greater(span.keys - span.queries, 0) / size; }
  [[nodiscard]] LOCKSTEP_HD int count(Span span) const {
    return greater(span.keys - 1, 0) / size - first(span) + 1;
  }

  [[nodiscard]] LOCKSTEP_HD Piece piece(Span span, int k) const {
    const int begin = (first(span) + k) * size;
    const int keys = lesser(span.keys - begin, size);
    const int cached = span.keys - span.queries;
    const int first_query = k == 0 ? 0 : begin - cached;
    return {begin, keys, first_query, begin + keys - cached - first_query};
  }

  /// The columns of the local table, in entries of `unit` slots: a chunk, or less if no request fills one.
  [[nodiscard]] LOCKSTEP_HD int width(int longest, int unit) const {
    return greater(lesser(size, longest) - 1, 0) / unit + 1;
  }

  struct Sizes {
    Tally lengths, pieces;
    Tally keys, queries;  ///< Of each request's largest pieces.

    LOCKSTEP_HD void add(const Chunks& chunks, Span span) {
      const int count = chunks.count(span);
      const Piece head = chunks.piece(span, 0);
      lengths.add(span.keys);
      pieces.add(count);
      keys.add(head.keys);
      queries.add(greater(head.queries, count > 1 ? chunks.piece(span, 1).queries : 0));
    }
  };
};

/// Fills a row of the local table with columns [first, first + width) of a block table's row, which is `head`
/// and then `rest`. Columns past its end repeat its last one.
template <class Tile>
LOCKSTEP_HD void copy_chunk(const Tile& tile, const Source& head, const Translation& translation,
                            const Source& rest, int first, int width, const Target& to) {
  const Source from_head = head.part(first, int64_t{first} + width);
  tile.copy(from_head, translation, to);
  int done = from_head.count;
  if (done == width) return;
  const Source from_rest = rest.part(0, width - done);
  if (from_rest.count > 0) tile.copy(from_rest, {}, {to.output, to.row, done});
  done += from_rest.count;
  const bool ends_in_rest = rest.count > 0;
  tile.copy((ends_in_rest ? rest : head).repeat_last(width - done),
            ends_in_rest ? Translation{} : translation, {to.output, to.row, done});
}

/// make_local_attention_virtual_batches.
struct VirtualBatches {
  Input query_starts, seq_lens, block_table;
  int size = 0, page_size = 1;
  Chunks chunks;
  Output query_lens, query_starts_local, key_lens, table;

  static VirtualBatches bind(Binder& fields);

  [[nodiscard]] LOCKSTEP_HD Span span(int b) const {
    return {static_cast<int>(seq_lens[b]), static_cast<int>(query_starts[b + 1] - query_starts[b])};
  }

  template <class Team>
  LOCKSTEP_HD Chunks::Sizes measure(Team& team) const {
    const auto sizes = team.template survey<Chunks::Sizes>(size, [&](int b, Chunks::Sizes& tallies) {
      if (b == 0) checked(team, query_starts, 0, 0, 0, Cause::agreement);
      const int queries = checked_rise(team, query_starts, b, 1);
      const int keys =
          checked_count(team, seq_lens, b, queries, block_table.columns * page_size, Cause::table);
      tallies.add(chunks, {keys, queries});
    });
    need_list(team, query_lens, sizes.pieces.sum);
    need_list(team, query_starts_local, sizes.pieces.sum + 1);
    need_list(team, key_lens, sizes.pieces.sum);
    team.need(table, sizes.pieces.sum, chunks.width(sizes.lengths.max, page_size));
    return sizes;
  }

  template <class Team>
  LOCKSTEP_HD void write(Team& team, const Chunks::Sizes& sizes) const {
    const int width = chunks.width(sizes.lengths.max, page_size);
    write_number(team, query_starts_local, 0);
    const auto group = [&](int b) { return Group{chunks.count(span(b)), width}; };
    team.groups(size, group, [&](Row row, const auto& tile) {
      const Span request = span(row.item);
      const Piece piece = chunks.piece(request, row.member);
      tile.each(1, [&](int) {
        team.put(query_lens, 0, row.index, piece.queries);
        team.put(query_starts_local, 0, row.index + 1,
                 query_starts[row.item] + piece.first_query + piece.queries);
        team.put(key_lens, 0, row.index, piece.keys);
      });
      const Source pages{block_table, row.item, 0, static_cast<int>(block_table.columns),
                         (request.keys - 1) / page_size + 1};
      copy_chunk(tile, pages, {}, {}, piece.first_key / page_size, width, {table, row.index});
    });
  }
};

}  // namespace lockstep::rules
