// The slots and lists of EAGLE's draft branches.
#pragma once

#include "metadata/rules/csr.h"

namespace lockstep::rules {

/// Requests with all the steps of all their branches in req_to_token.
struct Drafts {
  Requests requests;
  Input seq_lens;
  Branches branches;

  static Drafts bind(Binder& fields);

  [[nodiscard]] LOCKSTEP_HD int rows() const { return requests.size * branches.topk; }
  [[nodiscard]] LOCKSTEP_HD int length(int b) const { return static_cast<int>(seq_lens[b]); }

  template <class Team>
  LOCKSTEP_HD int checked_length(Team& team, int b) const {
    const int tokens = checked_count(team, seq_lens, b, 0, requests.context, Cause::context);
    requests.check(team, b);
    return checked_count(team, seq_lens, b, 0, requests.context - branches.extent(tokens, branches.steps),
                         Cause::context);
  }
};

/// generate_draft_decode_kv_indices: one CSR structure for each step.
struct DraftIndices {
  Drafts drafts;
  Input positions;
  Output indptr, indices;

  static DraftIndices bind(Binder& fields);

  template <class Team>
  LOCKSTEP_HD Tally measure(Team& team) const {
    const int topk = drafts.branches.topk;
    const auto keys = team.template survey<Tally>(drafts.rows(), [&](int z, Tally& tally) {
      const int length = drafts.checked_length(team, z / topk);
      // A graph's padding has length 1 and position 0.
      if (positions && (length != 1 || positions[z] != 0))
        checked(team, positions, z, length, length, Cause::agreement);
      tally.add(length);
    });
    const int64_t total = keys.sum + int64_t{drafts.rows()} * (team.step + 1);
    need_scan(team, indptr, drafts.rows(), total);
    need_list(team, indices, total);
    return keys;
  }

  template <class Team>
  LOCKSTEP_HD void write(Team& team, const Tally& /*keys*/) const {
    const int tokens = team.step + 1;
    const Branches& branches = drafts.branches;
    write_rows(
        team, drafts.requests, Pool::full, indices,
        [&](int b) { return Listing{0, drafts.length(b), branches.topk, tokens}; },
        [&](int b, int k) { return branches.column(drafts.length(b), k); });
    write_scan(team, indptr, drafts.rows(),
               [&](int z) { return (positions ? positions[z] : drafts.length(z / branches.topk)) + tokens; });
  }
};

/// A draft decode's out_cache_loc, by request, branch and step.
struct DraftSlots {
  Drafts drafts;
  Output slots;

  static DraftSlots bind(Binder& fields);

  template <class Team>
  LOCKSTEP_HD Tally measure(Team& team) const {
    const auto lengths = team.template survey<Tally>(
        drafts.requests.size, [&](int b, Tally& tally) { tally.add(drafts.checked_length(team, b)); });
    need_list(team, slots, int64_t{drafts.rows()} * drafts.branches.steps);
    return lengths;
  }

  template <class Team>
  LOCKSTEP_HD void write(Team& team, const Tally& /*lengths*/) const {
    const Branches& branches = drafts.branches;
    write_list(team, slots, drafts.rows() * branches.steps, [&](int i) {
      const int z = i / branches.steps;
      const int b = z / branches.topk;
      const auto column = static_cast<int>(branches.column(drafts.length(b), z % branches.topk));
      return translated(team, drafts.requests.tokens(b, column, branches.steps), i % branches.steps,
                        drafts.requests.into(Pool::full));
    });
  }
};

}  // namespace lockstep::rules
