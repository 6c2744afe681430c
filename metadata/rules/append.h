// Where flash_attn_with_kvcache puts the `k` and `v` that it is given.
#pragma once

#include "metadata/rules/requests.h"

namespace lockstep::rules {

/// New tokens follow each sequence's cache_seqlens. Without a table, sequence b is page b.
struct AppendSlots {
  Input cache_seqlens, page_table, rows, starts;
  int size = 0, page_size = 1, table_rows = 0;
  int tokens = 0;  ///< In all. Without `starts` every sequence has an equal share.
  Output slots, new_seqlens;

  static AppendSlots bind(Binder& fields);

  [[nodiscard]] LOCKSTEP_HD int64_t start(int b) const {
    return starts ? starts[b] : int64_t{b} * (tokens / size);
  }

  template <class Team>
  LOCKSTEP_HD Tally measure(Team& team) const {
    const int64_t room = (page_table ? page_table.columns : 1) * page_size;
    const auto none = team.template survey<Tally>(size, [&](int b, Tally&) {
      if (starts && b == 0) checked(team, starts, 0, 0, 0);
      const int count = starts ? checked_rise(team, starts, b, 0, tokens) : tokens / size;
      if (cache_seqlens)
        checked_count(team, cache_seqlens, b, 0, lesser<int64_t>(room, kMaxInt) - count, Cause::table);
      if (rows) checked(team, rows, b, 0, table_rows - 1);
    });
    need_list(team, slots, tokens);
    need_list(team, new_seqlens, size);
    return none;
  }

  template <class Team>
  LOCKSTEP_HD void write(Team& team, const Tally& /*none*/) const {
    const auto count = [&](int b) { return static_cast<int>(start(b + 1) - start(b)); };
    constexpr int kPart = 128;
    const auto parts = [&](int b) { return Group{static_cast<int>(ceil_div<int64_t>(count(b), kPart))}; };
    team.groups(size, parts, [&](Row part, const auto& tile) {
      const int b = part.item;
      const int64_t row = rows ? rows[b] : b;
      const Source pages{page_table, row, 0, kMaxInt, kMaxInt};
      tile.each(lesser(count(b) - part.member * kPart, kPart), [&](int i) {
        const int j = part.member * kPart + i;
        const int position = static_cast<int>(cache_seqlens[b]) + j;
        const int64_t page = page_table ? translated(team, pages, position / page_size, {}) : row;
        team.put(slots, 0, start(b) + j, page * page_size + position % page_size);
      });
    });
    team.each(tokens - start(size), [&](int64_t spare) { team.put(slots, 0, start(size) + spare, -1); });
    write_list(team, new_seqlens, size, [&](int b) { return cache_seqlens[b] + count(b); });
  }
};

}  // namespace lockstep::rules
