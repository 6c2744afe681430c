// The main FlashAttention record. For a plain batch it is all there is, and a rule by itself.
#pragma once

#include "metadata/rules/flash_tree.h"

namespace lockstep::rules {

struct FlashMain {
  Batch batch;
  Record main;
  Output max_seq_len_k, encoder_max_seq_len_k, swa_page_table, cache_leftpad;

  /// Whether max_seq_len_q covers padding requests too.
  [[nodiscard]] LOCKSTEP_HD bool counts_padding() const { return batch.mode != Mode::draft_extend; }

  template <class Team>
  LOCKSTEP_HD Batch::Sizes measure(Team& team) const {
    const Batch::Sizes totals = batch.survey(team, team.step, [](int, int, int) {});
    need(team, totals);
    return totals;
  }

  template <class Team>
  LOCKSTEP_HD void need(Team& team, const Batch::Sizes& totals) const {
    const Requests& requests = batch.requests;
    const int chained = batch.chained(team.step);
    int width = requests.pages_for(batch.in_graph() ? requests.context : totals.spans.max + chained);
    if (batch.in_graph() && batch.is_tree()) width = requests.context;
    main.need(team, batch.capacity(), width, totals.queries.sum,
              totals.spans.sum + int64_t{batch.size()} * chained);
    team.need(swa_page_table, batch.capacity(), width);
    need_list(team, cache_leftpad, batch.capacity());
    need_list(team, max_seq_len_k, 1);
    need_list(team, encoder_max_seq_len_k, 1);
  }

  template <class Team>
  LOCKSTEP_HD void write(Team& team, const Batch::Sizes& totals) const {
    const Requests& requests = batch.requests;
    const int chained = batch.chained(team.step);
    const int longest = totals.spans.max + chained;
    const int width = requests.pages_for(longest);
    team.table(batch.size(), width, [&](int b, const auto& tile) {
      const Source pages = batch.pages(b, batch.length(b) + chained, width);
      tile.copy(pages, requests.into(Pool::full, requests.page), {main.page_table, b});
      if (swa_page_table) tile.copy(pages, requests.into(Pool::window, requests.page), {swa_page_table, b});
    });
    const bool branches = batch.is_tree() && batch.mode == Mode::draft_decode;
    const auto keys = [&](int b) { return batch.leftpad(b) + batch.length(b) + chained; };
    team.each(batch.size(), [&](int64_t i) {
      const auto b = static_cast<int>(i);
      // The partial page moves to the branches' pass.
      team.put(main.cache_seqlens, 0, b, keys(b) - (branches ? batch.branches.partial(keys(b)) : 0));
      if (cache_leftpad) team.put(cache_leftpad, 0, b, batch.leftpad(b));
      if (b > 0) return;
      team.put(main.max_seq_len_q, 0, 0,
               counts_padding() ? totals.queries.max : greater(totals.real_queries.max, 1));
      team.put(max_seq_len_k, 0, 0, longest);
      team.put(encoder_max_seq_len_k, 0, 0, totals.encoder.max);
    });
    write_scan(team, main.cu_seqlens_q, batch.size(), [&](int b) { return batch.queries(b); });
    // SGLang's replay of branches leaves this at zero. The paged kernel does not read it.
    if (!(branches && batch.in_graph())) write_scan(team, main.cu_seqlens_k, batch.size(), keys);
  }
};

}  // namespace lockstep::rules
