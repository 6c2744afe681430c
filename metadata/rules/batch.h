// A forward batch: what its lengths mean in each mode, and when it is valid.
#pragma once

#include "metadata/rules/requests.h"

namespace lockstep::rules {

enum class Mode : uint8_t { decode, idle, extend, draft_extend, draft_extend_v2, draft_decode, verify };

struct Batch {
  Requests requests;
  Mode mode = Mode::decode;
  bool tree = false;  ///< A request's queries have different histories after a shared prefix.
  Input seq_lens, extend_lens, prefix_lens, encoder_lens;
  Branches branches;
  int draft_tokens = 0;
  int first_step = 0;  ///< The speculative_step_id of the team's step 0.
  int window = -1;     ///< Negative: no windowed layer.
  int chunk = 0;       ///< 0: no local layer.
  int max_bs = 0;      ///< The requests that a graph's buffers hold. 0 in an eager run.

  /// With `stack_steps`, a draft decode without speculative_step_id runs the rule for all its steps.
  static Batch bind(Binder& fields, bool stack_steps = true);

  struct Sizes {
    Tally lengths, queries, encoder;
    Tally spans;  ///< leftpad + length.
    Tally real_lengths, real_queries;
  };

  [[nodiscard]] LOCKSTEP_HD int size() const { return requests.size; }
  [[nodiscard]] LOCKSTEP_HD bool in_graph() const { return max_bs > 0; }
  /// The requests that outputs have room for.
  [[nodiscard]] LOCKSTEP_HD int64_t capacity() const { return in_graph() ? max_bs : size(); }
  [[nodiscard]] LOCKSTEP_HD bool extends() const {
    return mode >= Mode::extend && mode <= Mode::draft_extend_v2;
  }

  [[nodiscard]] LOCKSTEP_HD bool is_tree() const { return tree; }
  /// The common case, for which the GPU has a smaller kernel.
  [[nodiscard]] LOCKSTEP_HD bool is_plain() const { return !tree && chunk == 0 && !encoder_lens; }
  /// Changes nothing in a plain batch, and tells the compiler that it is one.
  LOCKSTEP_HD void assume_plain() {
    tree = false;
    chunk = 0;
    encoder_lens.present = false;
  }

  [[nodiscard]] LOCKSTEP_HD int length(int b) const { return static_cast<int>(seq_lens[b]); }
  [[nodiscard]] LOCKSTEP_HD int encoder(int b) const {
    return encoder_lens ? static_cast<int>(encoder_lens[b]) : 0;
  }
  /// The encoder's tokens in the decoder's first page.
  [[nodiscard]] LOCKSTEP_HD int leftpad(int b) const {
    return encoder_lens ? encoder(b) % requests.page.value() : 0;
  }

  /// The queries of each request, or in a graph's draft extend the most that one may have.
  [[nodiscard]] LOCKSTEP_HD int fixed_queries() const {
    if (mode == Mode::verify) return draft_tokens;
    if (mode == Mode::draft_decode) return branches.topk;
    return extends() ? branches.steps + 1 : 1;
  }
  [[nodiscard]] LOCKSTEP_HD int queries(int b) const {
    return extend_lens ? static_cast<int>(extend_lens[b]) : fixed_queries();
  }

  [[nodiscard]] LOCKSTEP_HD int most_queries() const { return in_graph() ? fixed_queries() : kMaxInt; }
  [[nodiscard]] LOCKSTEP_HD int least_length() const {
    return mode == Mode::idle || mode >= Mode::draft_decode ? 0 : 1;
  }

  /// The most tokens that a history has beyond seq_lens.
  [[nodiscard]] LOCKSTEP_HD int added(int step) const {
    if (mode == Mode::verify) return draft_tokens;
    return mode == Mode::draft_decode ? first_step + step + 1 : 0;
  }
  /// Those of them that all of a request's queries share.
  [[nodiscard]] LOCKSTEP_HD int chained(int step) const { return is_tree() ? 0 : added(step); }

  /// The page table of request `b`, `width` entries of it, for a history of `keys` keys.
  [[nodiscard]] LOCKSTEP_HD Source pages(int b, int keys, int width) const {
    const int pad = leftpad(b);
    return requests.strided(b, encoder(b) - pad, pad + keys, width, requests.page);
  }

  template <class Team>
  LOCKSTEP_HD void prefetch(Team& team) const {
    requests.prefetch(team, [&](int b) { return length(b); });
  }

  /// `more(b, length, columns)` may check what else a request needs; `columns` are free after its length.
  template <class Team, class More>
  LOCKSTEP_HD Sizes survey(Team& team, int step, More more) const {
    return team.template survey<Sizes>(size(), [&](int b, Sizes& sizes) {
      const int context = requests.context;
      requests.check(team, b);
      const int source = encoder_lens ? checked_count(team, encoder_lens, b, 0, context, Cause::context) : 0;
      const int tokens =
          checked_count(team, seq_lens, b, least_length(), context - source - added(step), Cause::context);
      const int count = extends() ? checked_queries(team, b, tokens) : fixed_queries();
      more(b, tokens, context - source - tokens);
      sizes.lengths.add(tokens);
      sizes.queries.add(count);
      sizes.encoder.add(source);
      sizes.spans.add(tokens + (encoder_lens ? source % requests.page.value() : 0));
      sizes.real_lengths.add(requests.is_real(b) ? tokens : 0);
      sizes.real_queries.add(requests.is_real(b) ? count : 0);
    });
  }

  /// For `survey`, where branches are read from req_to_token: `tokens` tokens of each must lie within it.
  template <class Team>
  LOCKSTEP_HD void check_branches(Team& team, int b, int length, int columns, int tokens) const {
    const int64_t extent = branches.extent(requests.context - columns, tokens);
    if (extent > columns)
      team.report({Cause::context, seq_lens.name, length, 0, length + columns - extent, b});
  }

 private:
  /// A padding request may have more queries than tokens.
  template <class Team>
  LOCKSTEP_HD int checked_queries(Team& team, int b, int tokens) const {
    const bool real = requests.is_real(b);
    if (!extend_lens) {
      if (real) checked_count(team, seq_lens, b, fixed_queries(), requests.context, Cause::context);
      return fixed_queries();
    }
    const int most = most_queries();
    const int count = checked_count(team, extend_lens, b, 1, real ? lesser(tokens, most) : most);
    if (prefix_lens && real) checked(team, prefix_lens, b, tokens - count, tokens - count, Cause::agreement);
    return count;
  }
};

}  // namespace lockstep::rules
