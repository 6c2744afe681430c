// The routines that fill one page table.
#pragma once

#include "metadata/rules/flash_tree.h"

namespace lockstep::rules {

/// normal_decode_set_metadata.
struct DecodeTables {
  Requests requests;
  Input seq_lens;
  int delta = 0, pages = 0;
  Output cache_seqlens, cu_seqlens_k, page_table, swa_page_table;

  static DecodeTables bind(Binder& fields);

  template <class Team>
  LOCKSTEP_HD void prefetch(Team& team) const {
    requests.prefetch(team, [&](int b) { return static_cast<int>(seq_lens[b]); });
  }

  template <class Team>
  LOCKSTEP_HD Tally measure(Team& team) const {
    const int64_t room = int64_t{pages} * requests.page.value();
    const Cause cause = room < requests.context ? Cause::table : Cause::context;
    const auto keys = team.template survey<Tally>(requests.size, [&](int b, Tally& tally) {
      tally.add(checked_count(team, seq_lens, b, 0, lesser<int64_t>(room, requests.context) - delta, cause) +
                delta);
      requests.check(team, b);
    });
    need_list(team, cache_seqlens, requests.size);
    need_scan(team, cu_seqlens_k, requests.size, keys.sum);
    team.need(page_table, requests.size, pages);
    team.need(swa_page_table, requests.size, pages);
    return keys;
  }

  template <class Team>
  LOCKSTEP_HD void write(Team& team, const Tally& /*keys*/) const {
    const auto keys = [&](int b) { return static_cast<int>(seq_lens[b]) + delta; };
    team.table(requests.size, pages, [&](int b, const auto& tile) {
      const Source slots = requests.strided(b, 0, keys(b), pages, requests.page);
      tile.copy(slots, requests.into(Pool::full, requests.page), {page_table, b});
      if (swa_page_table) tile.copy(slots, requests.into(Pool::window, requests.page), {swa_page_table, b});
    });
    write_list(team, cache_seqlens, requests.size, keys);
    write_scan(team, cu_seqlens_k, requests.size, keys);
  }
};

/// draft_decode_set_expand_metadata.
struct BranchTables {
  Input partial_lens, slots;
  int size = 0, tokens = 0, topk = 1;
  Divisor page;
  Output cache_seqlens, page_table;

  static BranchTables bind(Binder& fields);

  template <class Team>
  LOCKSTEP_HD Tally measure(Team& team) const {
    const auto partial = team.template survey<Tally>(size, [&](int b, Tally& tally) {
      const int length = checked_count(team, partial_lens, b, 0, page.value() - 1);
      if (b * topk < slots.rows) tally.add(length);
    });
    need_list(team, cache_seqlens, size * topk);
    team.need(page_table, slots.rows, page.cover(partial.max + tokens));
    return partial;
  }

  template <class Team>
  LOCKSTEP_HD void write(Team& team, const Tally& /*partial*/) const {
    write_list(team, cache_seqlens, size * topk, [&](int z) { return tokens + partial_lens[z / topk]; });
    const auto steps = static_cast<int>(slots.columns);
    team.table(static_cast<int>(slots.rows), 1, [&](int z, const auto& tile) {
      write_branch_pages(team, tile, {slots, z, 0, steps, steps}, {.page = page}, page_table.columns,
                         {page_table, z});
    });
  }
};

/// prepare_swa_spec_page_table: each row is its request's row of one table, then its own row of another.
struct JoinedTables {
  Input shared, own, shared_lens, own_lens;
  int size = 0, nodes = 1;
  Output joined;

  static JoinedTables bind(Binder& fields);

  template <class Team>
  LOCKSTEP_HD Tally measure(Team& team) const {
    const auto keys = team.template survey<Tally>(size, [&](int z, Tally& tally) {
      const int head = checked_count(team, shared_lens, z / nodes, 0, shared.columns, Cause::table);
      tally.add(head + checked_count(team, own_lens, z, 0, lesser<int64_t>(own.columns, kMaxInt - head),
                                     Cause::table));
    });
    team.need(joined, size, keys.max);
    return keys;
  }

  template <class Team>
  LOCKSTEP_HD void write(Team& team, const Tally& keys) const {
    team.table(size, keys.max, [&](int z, const auto& tile) {
      const auto head = static_cast<int>(shared_lens[z / nodes]);
      const auto tail = static_cast<int>(own_lens[z]);
      tile.copy({shared, z / nodes, 0, head, head}, {}, {joined, z});
      tile.copy({own, z, 0, tail, tail}, {}, {joined, z, head});
    });
  }
};

/// A range of columns of each request.
struct Columns {
  Requests requests;
  Input lens, starts;

  static Columns bind(Binder& fields);

  [[nodiscard]] LOCKSTEP_HD int length(int b) const { return static_cast<int>(lens[b]); }
  [[nodiscard]] LOCKSTEP_HD int start(int b) const { return starts ? static_cast<int>(starts[b]) : 0; }

  template <class Team>
  LOCKSTEP_HD int checked_length(Team& team, int b) const {
    const int first = starts ? checked_count(team, starts, b, 0, requests.context, Cause::context) : 0;
    if (first % requests.page.value() != 0)
      team.report({Cause::page_multiple, starts.name, first, requests.page.value(), 0, b});
    const int count = checked_count(team, lens, b, 0, requests.context - first, Cause::context);
    requests.check(team, b);
    return count;
  }
};

/// create_flashmla_kv_indices: each row only as far as it needs.
struct BlockIndices {
  Columns columns;
  Output table;

  static BlockIndices bind(Binder& fields);

  template <class Team>
  LOCKSTEP_HD Tally measure(Team& team) const {
    const Requests& requests = columns.requests;
    const auto keys = team.template survey<Tally>(
        requests.size, [&](int b, Tally& tally) { tally.add(columns.checked_length(team, b)); });
    team.need(table, requests.size, requests.pages_for(keys.max));
    return keys;
  }

  template <class Team>
  LOCKSTEP_HD void write(Team& team, const Tally& keys) const {
    const Requests& requests = columns.requests;
    team.table(requests.size, requests.pages_for(keys.max), [&](int b, const auto& tile) {
      const int length = columns.length(b);
      tile.copy(requests.strided(b, columns.start(b), length, requests.pages_for(length), requests.page),
                requests.into(Pool::full, requests.page), {table, b});
    });
  }
};

}  // namespace lockstep::rules
