// The metadata of SGLang's FlashAttention backend: eager, or replayed into a graph's buffers.
#pragma once

#include "metadata/rules/flash_local.h"

namespace lockstep::rules {

struct EncoderRecord {
  Output lens, cu_seqlens_k, page_table;

  template <class Team>
  LOCKSTEP_HD void measure(Team& team, const Batch& batch, const Tally& encoder) const {
    need_list(team, lens, batch.capacity());
    need_scan(team, cu_seqlens_k, batch.capacity(), encoder.sum);
    const Requests& requests = batch.requests;
    team.need(page_table, batch.capacity(),
              batch.in_graph() ? requests.context : requests.pages_for(encoder.max));
  }

  template <class Team>
  LOCKSTEP_HD void write(Team& team, const Batch& batch, const Tally& encoder) const {
    const Requests& requests = batch.requests;
    const auto length = [&](int b) { return batch.encoder(b); };
    write_list(team, lens, batch.size(), length);
    write_scan(team, cu_seqlens_k, batch.size(), length);
    const int width = requests.pages_for(encoder.max);
    team.table(batch.size(), width, [&](int b, const auto& tile) {
      tile.copy(requests.strided(b, 0, length(b), width, requests.page),
                requests.into(Pool::full, requests.page), {page_table, b});
    });
  }
};

struct FlashMetadata {
  Batch batch;
  Record main;
  Output max_seq_len_k, encoder_max_seq_len_k, swa_page_table, cache_leftpad;
  Paths paths;
  EncoderRecord encoder;
  LocalRecord local;
  ExpandRecord expand;
  Record swa_spec;

  static FlashMetadata bind(Binder& fields);

  struct Sizes {
    Batch::Sizes totals;
    LocalRecord::Sizes local;
  };

  template <class Team>
  LOCKSTEP_HD Sizes measure(Team& team) const {
    Sizes sizes{paths.survey(team, batch, team.step)};
    measure_main(team, sizes.totals);
    if (batch.encoder_lens) encoder.measure(team, batch, sizes.totals.encoder);
    if (batch.is_tree()) expand.measure(team, batch);
    if (batch.is_tree() && swa_spec.page_table) measure_swa_spec(team, sizes.totals.lengths);
    if (batch.chunk > 0) sizes.local = local.measure(team, batch, sizes.totals);
    return sizes;
  }

  template <class Team>
  LOCKSTEP_HD void write(Team& team, const Sizes& sizes) const {
    write_main(team, sizes.totals);
    if (batch.encoder_lens) encoder.write(team, batch, sizes.totals.encoder);
    if (batch.chunk > 0) write_number(team, local.max_queries, sizes.local.queries);
    if (batch.is_tree()) {
      write_tree(team);
    } else if (batch.chunk > 0) {
      local.write(team, batch, sizes.totals, sizes.local, swa_page_table ? swa_page_table : main.page_table);
    }
  }

  [[nodiscard]] bool needs_finish() const {
    return batch.is_tree() && (batch.mode == Mode::verify || batch.window >= 0 || batch.chunk > 0);
  }

  template <class Team>
  LOCKSTEP_HD void finish(Team& team) const {
    const int rows = batch.size() * batch.fixed_queries();
    if (batch.mode == Mode::verify) expand.scan_lengths(team, rows);
    if (swa_spec.page_table) swa_spec.scan_lengths(team, rows);
    if (batch.chunk > 0) local.find_longest(team, rows);
  }

 private:
  template <class Team>
  LOCKSTEP_HD void measure_main(Team& team, const Batch::Sizes& totals) const {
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
  LOCKSTEP_HD void measure_swa_spec(Team& team, const Tally& lengths) const {
    const int64_t queries = batch.fixed_queries();
    const int added = batch.added(team.step);
    swa_spec.need(team, batch.capacity() * queries,
                  batch.in_graph() ? batch.requests.context : lengths.max + added, batch.size() * queries,
                  (lengths.sum + int64_t{batch.size()} * added) * queries);
  }

  template <class Team>
  LOCKSTEP_HD void write_main(Team& team, const Batch::Sizes& totals) const {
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
      const bool real_only = batch.mode == Mode::draft_extend;
      team.put(main.max_seq_len_q, 0, 0,
               real_only ? greater(totals.real_queries.max, 1) : totals.queries.max);
      team.put(max_seq_len_k, 0, 0, longest);
      team.put(encoder_max_seq_len_k, 0, 0, totals.encoder.max);
    });
    write_scan(team, main.cu_seqlens_q, batch.size(), [&](int b) { return batch.queries(b); });
    // SGLang's replay of branches leaves this at zero. The paged kernel does not read it.
    if (!(branches && batch.in_graph())) write_scan(team, main.cu_seqlens_k, batch.size(), keys);
  }

  template <class Team>
  LOCKSTEP_HD void write_tree(Team& team) const {
    const int rows = batch.size() * batch.fixed_queries();
    expand.write(team, batch, paths);
    if (swa_spec.page_table) {
      swa_spec.write_single_queries(team, rows);
      write_histories(team, batch, paths, 0, swa_spec.cache_seqlens, swa_spec.page_table);
    }
    if (batch.chunk > 0) {
      write_ramp(team, local.query_starts, rows, 1);
      write_histories(team, batch, paths, batch.chunk, local.key_lens, local.table);
    }
  }
};

}  // namespace lockstep::rules
