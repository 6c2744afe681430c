// The metadata of SGLang's FlashAttention backend: eager, or replayed into a graph's buffers.
#pragma once

#include "metadata/rules/flash_local.h"
#include "metadata/rules/flash_main.h"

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

struct FlashMetadata : FlashMain {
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
    need(team, sizes.totals);
    if (batch.encoder_lens) encoder.measure(team, batch, sizes.totals.encoder);
    if (batch.is_tree()) expand.measure(team, batch);
    if (batch.is_tree() && swa_spec.page_table) measure_swa_spec(team, sizes.totals.lengths);
    if (batch.chunk > 0) sizes.local = local.measure(team, batch, sizes.totals);
    return sizes;
  }

  template <class Team>
  LOCKSTEP_HD void write(Team& team, const Sizes& sizes) const {
    FlashMain::write(team, sizes.totals);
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
  LOCKSTEP_HD void measure_swa_spec(Team& team, const Tally& lengths) const {
    const int64_t queries = batch.fixed_queries();
    const int added = batch.added(team.step);
    swa_spec.need(team, batch.capacity() * queries,
                  batch.in_graph() ? batch.requests.context : lengths.max + added, batch.size() * queries,
                  (lengths.sum + int64_t{batch.size()} * added) * queries);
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
