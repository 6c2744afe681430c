// DFlash's block speculation.
#pragma once

#include "metadata/rules/requests.h"

namespace lockstep::rules {

/// A length to which `added` can be added without passing what `sums` holds.
template <class Team>
LOCKSTEP_HD void check_prefix(Team& team, const Input& prefix_lens, int b, int added, const Output& sums) {
  if (prefix_lens) checked(team, prefix_lens, b, 0, (sums.wide ? INT64_MAX : kMaxInt) - added);
}

/// The next block of each request: its latest token and then masks. It may run past the context.
struct DraftBlock {
  Requests requests;
  Input bonus_tokens, prefix_lens;
  int block = 1;
  int64_t mask_token = 0;
  Output ids, positions, slots;

  static DraftBlock bind(Binder& fields);

  template <class Team>
  LOCKSTEP_HD Tally measure(Team& team) const {
    const auto none = team.template survey<Tally>(requests.size, [&](int b, Tally&) {
      check_prefix(team, prefix_lens, b, block, positions);
      requests.check(team, b);
    });
    team.need(ids, requests.size, block);
    team.need(positions, requests.size, block);
    team.need(slots, requests.size, block);
    return none;
  }

  template <class Team>
  LOCKSTEP_HD void write(Team& team, const Tally& /*none*/) const {
    team.table(requests.size, 1, [&](int b, const auto& tile) {
      tile.each(block, [&](int c) {
        const int64_t position = prefix_lens[b] + c;
        team.put(ids, b, c, c == 0 ? bonus_tokens[b] : mask_token);
        team.put(positions, b, c, position);
        const Source row = requests.tokens(b, 0, requests.context);
        team.put(
            slots, b, c,
            position < requests.context ? translated(team, row, position, requests.into(Pool::full)) : 0);
      });
    });
  }
};

/// Accepts the leading guesses that the target model agrees with, and takes its next token as the bonus.
struct AcceptBonus {
  Input candidates, targets, prefix_lens;
  int size = 0, block = 1;
  Output accept_lens, commit_lens, bonus_ids, tokens, new_lens;

  static AcceptBonus bind(Binder& fields);

  template <class Team>
  LOCKSTEP_HD Tally measure(Team& team) const {
    const auto none = team.template survey<Tally>(
        size, [&](int b, Tally&) { check_prefix(team, prefix_lens, b, block, new_lens); });
    for (const Output* list : {&accept_lens, &commit_lens, &bonus_ids, &new_lens})
      need_list(team, *list, size);
    team.need(tokens, size, block);
    return none;
  }

  template <class Team>
  LOCKSTEP_HD void write(Team& team, const Tally& /*none*/) const {
    team.table(size, 1, [&](int b, const auto& tile) {
      int accepted = 0;
      while (accepted < block - 1 && candidates.at(b, accepted + 1) == targets.at(b, accepted)) ++accepted;
      const int64_t bonus = targets.at(b, accepted);
      tile.each(block, [&](int c) {
        const int64_t guess = c < block - 1 ? candidates.at(b, c + 1) : 0;
        team.put(tokens, b, c, c == accepted ? bonus : guess);
        if (c > 0) return;
        team.put(accept_lens, 0, b, accepted);
        team.put(commit_lens, 0, b, accepted + 1);
        team.put(bonus_ids, 0, b, bonus);
        team.put(new_lens, 0, b, prefix_lens[b] + accepted + 1);
      });
    });
  }
};

}  // namespace lockstep::rules
