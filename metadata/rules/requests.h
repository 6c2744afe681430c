// A batch's rows of req_to_token, and the ways from their slots to a table's entries.
#pragma once

#include "metadata/transform/binder.h"
#include "metadata/transform/team.h"

namespace lockstep::rules {

enum class Pool : uint8_t { full, window };

struct Requests {
  Input req_to_token, indices;
  int size = 0;
  int context = 0;  ///< The width of req_to_token.
  Divisor page;
  Variable real;  ///< Later requests pad a graph's batch.
  Translation to_window;
  int64_t slots = 0;

  /// `page` and the mapping are for the rules that use them to bind.
  static Requests bind(Binder& fields, int least = 1);
  void bind_mapping(Binder& fields);

  [[nodiscard]] LOCKSTEP_HD bool has_mapping() const { return to_window.mapping.present; }
  [[nodiscard]] LOCKSTEP_HD bool is_real(int b) const { return b < real.get(); }
  [[nodiscard]] LOCKSTEP_HD int pages_for(int tokens) const { return page.cover(tokens); }

  template <class Team>
  LOCKSTEP_HD void check(Team& team, int b) const {
    if (indices) checked(team, indices, b, 0, req_to_token.rows - 1, Cause::request);
    if (b == 0 && real.held) checked(team, real.held, 0, 0, size);
  }

  /// A hint that each request's first `columns(b)` slots will be copied. Nothing has been checked yet.
  template <class Team, class Columns>
  LOCKSTEP_HD void prefetch(Team& team, Columns columns) const {
    constexpr int kEntriesInSector = 8;
    if (page.value() > kEntriesInSector) return;
    team.prefetch(size, [&](int b) {
      const int64_t row = indices[b];
      const int count = lesser(columns(b), context);
      return 0 <= row && row < req_to_token.rows ? Source{req_to_token, row, 0, count} : Source{};
    });
  }

  /// The slots of `count` tokens of request `b`, from column `first` on.
  [[nodiscard]] LOCKSTEP_HD Source tokens(int b, int first, int count) const {
    return {req_to_token, indices[b], first, count, is_real(b) ? count : 0};
  }

  /// Every `pitch`-th slot from column `first` on: `count` of them, as far as the row goes. The request has
  /// `length` tokens from there, and what follows them is leftovers.
  [[nodiscard]] LOCKSTEP_HD Source strided(int b, int first, int length, int count, Divisor pitch) const {
    count = lesser(count, pitch.cover(context - first));
    return {req_to_token, indices[b], first, count, is_real(b) ? lesser(pitch.cover(length), count) : 0,
            pitch.value()};
  }

  /// To entries that count in `unit` slots. Without a mapping the window pool is the full one.
  [[nodiscard]] LOCKSTEP_HD Translation into(Pool pool, Divisor unit = {}) const {
    if (pool == Pool::full) return {slots, unit};
    return {to_window.slots, unit, to_window.mapping, to_window.mapping_size};
  }
};

/// Where draft branches live: `topk` runs of `steps` tokens after a request's `length` columns.
struct Branches {
  int topk = 1, steps = 1, page_size = 1;

  /// With pages and several branches, each branch owns whole pages and starts with a copy of the partial one.
  [[nodiscard]] LOCKSTEP_HD bool own_pages() const { return topk > 1 && page_size > 1; }
  [[nodiscard]] LOCKSTEP_HD int partial(int length) const { return own_pages() ? length % page_size : 0; }
  /// The column of the first token of branch `k`.
  [[nodiscard]] LOCKSTEP_HD int64_t column(int length, int k) const {
    return length + k * (own_pages() ? round_up<int64_t>(partial(length) + steps, page_size) : steps);
  }
  /// The columns past `length` that `tokens` tokens on every branch take.
  [[nodiscard]] LOCKSTEP_HD int64_t extent(int length, int tokens) const {
    return column(length, topk - 1) + tokens - length;
  }
};

inline constexpr int kMaxPageSize = 1 << 20;
/// For each of speculative_eagle_topk, speculative_num_steps and speculative_num_draft_tokens.
inline constexpr int kMaxDraft = 1024;

}  // namespace lockstep::rules
