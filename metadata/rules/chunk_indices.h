// The chunks of packed sequences, for the gated delta rule.
#pragma once

#include "metadata/transform/binder.h"
#include "metadata/transform/team.h"

namespace lockstep::rules {

/// prepare_chunk_indices and prepare_chunk_offsets. An empty sequence has no chunk, and keeps its number.
struct ChunkIndices {
  Input cu_seqlens;
  int size = 0, chunk = 1;
  Output indices, offsets;

  static ChunkIndices bind(Binder& fields) {
    const Input cu_seqlens = fields.lengths("cu_seqlens");
    return {cu_seqlens, batch_size(cu_seqlens) - 1, fields.integer("chunk_size", 1),
            fields.table("chunk_indices"), fields.output("chunk_offsets")};
  }

  [[nodiscard]] LOCKSTEP_HD int chunks_for(int64_t tokens) const {
    return static_cast<int>(ceil_div<int64_t>(tokens, chunk));
  }

  template <class Team>
  LOCKSTEP_HD Tally measure(Team& team) const {
    const auto chunks = team.template survey<Tally>(size, [&](int n, Tally& tally) {
      if (n == 0) checked(team, cu_seqlens, 0, 0, 0);
      tally.add(chunks_for(checked_rise(team, cu_seqlens, n, 0)));
    });
    team.need(indices, chunks.sum, 2);
    need_scan(team, offsets, size, chunks.sum);
    return chunks;
  }

  template <class Team>
  LOCKSTEP_HD void write(Team& team, const Tally& /*chunks*/) const {
    const auto count = [&](int n) { return chunks_for(cu_seqlens[n + 1] - cu_seqlens[n]); };
    team.groups(
        size, [&](int n) { return Group{1, 1, count(n)}; },
        [&](Row row, const auto& tile) {
          tile.each(count(row.item), [&](int c) {
            team.put(indices, row.start + c, 0, row.item);
            team.put(indices, row.start + c, 1, c);
          });
        });
    write_scan(team, offsets, size, count);
  }
};

}  // namespace lockstep::rules
