// Lists of slots, one row after another, as the Triton and FlashInfer backends take them.
#pragma once

#include "metadata/rules/page_tables.h"

namespace lockstep::rules {

/// What a request lists: `copies` rows, each of which is a run of its tokens and then a run of its own.
struct Listing {
  int first = 0, count = 0;
  int copies = 1, own = 0;

  [[nodiscard]] LOCKSTEP_HD int length() const { return count + own; }
};

/// Packs the rows back to back. `own_column(b, k)` is where the own run of copy `k` starts.
template <class Team, class ListingOf, class OwnColumn>
LOCKSTEP_HD void write_rows(Team& team, const Requests& requests, Pool pool, const Output& indices,
                            ListingOf listing_of, OwnColumn own_column) {
  const auto group = [&](int b) {
    const Listing listing = listing_of(b);
    return Group{listing.copies, listing.count, int64_t{listing.copies} * listing.length()};
  };
  team.groups(requests.size, group, [&](Row row, const auto& tile) {
    const Listing listing = listing_of(row.item);
    const int64_t start = row.start + int64_t{row.member} * listing.length();
    tile.copy(requests.tokens(row.item, listing.first, listing.count), requests.into(pool),
              {indices, 0, start});
    tile.each(listing.own, [&](int u) {
      const Source own =
          requests.tokens(row.item, static_cast<int>(own_column(row.item, row.member)), listing.own);
      team.put(indices, 0, start + listing.count + u, translated(team, own, u, requests.into(pool)));
    });
  });
}

template <class Team, class ListingOf>
LOCKSTEP_HD void write_rows(Team& team, const Requests& requests, Pool pool, const Output& indices,
                            ListingOf listing_of) {
  write_rows(team, requests, pool, indices, listing_of, [](int, int) { return 0; });
}

/// create_flashinfer_kv_indices.
struct KvIndices {
  Columns columns;
  Input indptr;
  Output indices;

  static KvIndices bind(Binder& fields);

  template <class Team>
  LOCKSTEP_HD Tally measure(Team& team) const {
    const auto keys = team.template survey<Tally>(columns.requests.size, [&](int b, Tally& tally) {
      const int length = columns.checked_length(team, b);
      tally.add(length);
      if (!indptr) return;
      const int64_t end =
          checked(team, indptr, b, 0, b == 0 ? 0 : kMaxInt, b == 0 ? Cause::agreement : Cause::range) +
          length;
      checked(team, indptr, b + 1, end, end, Cause::agreement);
      if (end > kMaxInt) team.report({Cause::sum, indptr.name, end});
    });
    need_list(team, indices, keys.sum);
    return keys;
  }

  template <class Team>
  LOCKSTEP_HD void write(Team& team, const Tally& /*keys*/) const {
    write_rows(team, columns.requests, Pool::full, indices,
               [&](int b) { return Listing{columns.start(b), columns.length(b)}; });
  }
};

/// update_sliding_window_buffer: the last `size` tokens of each request.
struct WindowBuffer {
  Requests requests;
  Input seq_lens;
  int size = 0;
  Output indptr, indices, lens, offsets;

  static WindowBuffer bind(Binder& fields);

  template <class Team>
  LOCKSTEP_HD Tally measure(Team& team) const {
    const auto keys = team.template survey<Tally>(requests.size, [&](int b, Tally& tally) {
      tally.add(lesser(checked_count(team, seq_lens, b, 0, requests.context, Cause::context), size));
      requests.check(team, b);
    });
    need_scan(team, indptr, requests.size, keys.sum);
    need_list(team, indices, keys.sum);
    need_list(team, lens, requests.size);
    need_list(team, offsets, requests.size);
    return keys;
  }

  template <class Team>
  LOCKSTEP_HD void write(Team& team, const Tally& /*keys*/) const {
    const auto length = [&](int b) { return lesser(static_cast<int>(seq_lens[b]), size); };
    const auto offset = [&](int b) { return static_cast<int>(seq_lens[b]) - length(b); };
    write_rows(team, requests, Pool::window, indices, [&](int b) { return Listing{offset(b), length(b)}; });
    write_scan(team, indptr, requests.size, length);
    write_list(team, lens, requests.size, length);
    write_list(team, offsets, requests.size, offset);
  }
};

/// build_unified_kv_indices: each request's prefix and its new tokens in one list.
struct UnifiedIndices {
  Input prefix_indptr, prefix_indices, extend_starts, extend_lens, extend_indices;
  int size = 0;
  Output indptr, indices, prefix_lens;

  static UnifiedIndices bind(Binder& fields);

  template <class Team>
  LOCKSTEP_HD Tally measure(Team& team) const {
    const auto keys = team.template survey<Tally>(size, [&](int b, Tally& tally) {
      const int prefix = checked_rise(team, prefix_indptr, b, 0, prefix_indices.rows);
      const int start = extend_starts ? checked_count(team, extend_starts, b, 0, extend_indices.rows) : 0;
      const int64_t room = lesser<int64_t>(extend_indices.rows - start, kMaxInt - prefix);
      tally.add(prefix + checked_count(team, extend_lens, b, 0, room));
    });
    need_scan(team, indptr, size, keys.sum);
    need_list(team, indices, keys.sum);
    need_list(team, prefix_lens, size);
    return keys;
  }

  template <class Team>
  LOCKSTEP_HD void write(Team& team, const Tally& /*keys*/) const {
    const auto prefix = [&](int b) { return static_cast<int>(prefix_indptr[b + 1] - prefix_indptr[b]); };
    const auto added = [&](int b) { return static_cast<int>(extend_lens[b]); };
    const auto group = [&](int b) { return Group{1, greater(prefix(b), added(b)), prefix(b) + added(b)}; };
    team.groups(size, group, [&](Row row, const auto& tile) {
      const int b = row.item;
      tile.copy({prefix_indices, 0, prefix_indptr[b], prefix(b), prefix(b)}, {}, {indices, 0, row.start});
      tile.copy({extend_indices, 0, extend_starts[b], added(b), added(b)}, {},
                {indices, 0, row.start + prefix(b)});
    });
    write_scan(team, indptr, size, [&](int b) { return prefix(b) + added(b); });
    write_list(team, prefix_lens, size, prefix);
  }
};

/// prepare_chunked_prefix_cache_info. The chunks' lists of slots lie back to back.
struct ChunkedPrefix {
  Requests requests;
  Input prefix_lens;
  int chunk = 1;
  Output count, chunk_len, starts, lens, cu_lens, max_lens, num_tokens, indices;

  static ChunkedPrefix bind(Binder& fields);

  [[nodiscard]] LOCKSTEP_HD int chunks_for(int longest) const {
    return longest > 0 ? (longest - 1) / chunk + 1 : 0;
  }
  [[nodiscard]] LOCKSTEP_HD int part(int64_t prefix, int i) const {
    return static_cast<int>(lesser<int64_t>(greater<int64_t>(prefix - int64_t{i} * chunk, 0), chunk));
  }

  template <class Team>
  LOCKSTEP_HD Tally measure(Team& team) const {
    const auto keys = team.template survey<Tally>(requests.size, [&](int b, Tally& tally) {
      tally.add(checked_count(team, prefix_lens, b, 0, requests.context, Cause::context));
      requests.check(team, b);
    });
    const int chunks = chunks_for(keys.max);
    need_list(team, count, 1);
    if (chunks == 0) return keys;
    need_list(team, chunk_len, 1);
    team.need(starts, chunks, requests.size);
    team.need(lens, chunks, requests.size);
    team.need(cu_lens, chunks, requests.size + 1);
    need_list(team, max_lens, chunks);
    need_list(team, num_tokens, chunks);
    need_list(team, indices, keys.sum);
    return keys;
  }

  template <class Team>
  LOCKSTEP_HD void write(Team& team, const Tally& keys) const {
    const int chunks = chunks_for(keys.max);
    const int size = requests.size;
    write_number(team, count, chunks);
    if (chunks == 0) return;
    write_number(team, chunk_len, chunk);
    write_list(team, max_lens, chunks, [&](int i) { return part(keys.max, i); });
    const auto length = [&](int item) { return part(prefix_lens[item % size], item / size); };
    const auto group = [&](int item) { return Group{1, length(item), length(item)}; };
    team.groups(chunks * size, group, [&](Row row, const auto& tile) {
      const int i = row.item / size;
      const int b = row.item % size;
      tile.copy(requests.tokens(b, i * chunk, length(row.item)), requests.into(Pool::full),
                {indices, 0, row.start});
      tile.each(1, [&](int) {
        team.put(starts, i, b, i * chunk);
        team.put(lens, i, b, length(row.item));
      });
    });
    for (int i = 0; i < chunks; ++i) {
      team.scan(
          size, [&](int b) { return part(prefix_lens[b], i); },
          [&](int b, int64_t sum) {
            team.put(cu_lens, i, b, sum);
            if (b == size) team.put(num_tokens, 0, i, sum);
          });
    }
  }
};

}  // namespace lockstep::rules
