// The tokens that follow the shared prefix in a query's history: a tree node's ancestors, or a draft branch.
#pragma once

#include "metadata/rules/batch.h"

namespace lockstep::rules {

/// The slots for which `bits` is set, in order. Null bits take them all.
struct Path {
  Source slots;
  const uint8_t* bits = nullptr;

  [[nodiscard]] LOCKSTEP_HD bool has(int j) const { return bits == nullptr || bits[j] != 0; }

  /// Calls visit(j, rank) for each of the path's slots, and gives their number.
  template <class Tile, class Visit>
  LOCKSTEP_HD int walk(const Tile& tile, Visit visit) const {
    return tile.select(slots.count, [&](int j) { return has(j); }, visit);
  }
  template <class Tile>
  [[nodiscard]] LOCKSTEP_HD int depth(const Tile& tile) const {
    return walk(tile, [](int, int) {});
  }
};

struct Paths {
  Input mask;         ///< Bytes: custom_mask.
  Input draft_slots;  ///< out_cache_loc. If absent, branches are read from req_to_token.

  static Paths bind(Binder& fields, const Batch& batch);

  /// Surveys the batch, and checks that the mask or the draft slots cover its real requests.
  template <class Team>
  LOCKSTEP_HD Batch::Sizes survey(Team& team, const Batch& batch, int step) const {
    const bool drafts = batch.mode == Mode::draft_decode && batch.is_tree();
    const Batch::Sizes sizes = batch.survey(team, step, [&](int b, int length, int columns) {
      if (drafts && !draft_slots) batch.check_branches(team, b, length, columns, batch.branches.steps);
    });
    const int64_t queries = sizes.real_queries.sum;
    if (drafts && draft_slots) check_size(team, batch, draft_slots, queries * batch.branches.steps);
    if (batch.mode == Mode::verify && batch.is_tree()) {
      check_size(team, batch, mask, batch.draft_tokens * (sizes.real_lengths.sum + queries));
    }
    return sizes;
  }

  /// A row for each query. Its `start` is that of its request's block of the mask.
  [[nodiscard]] static LOCKSTEP_HD Group group(const Batch& batch, int b, int width) {
    const int64_t nodes = batch.draft_tokens;
    return {batch.fixed_queries(), width, nodes * (batch.length(b) + nodes)};
  }

  /// The slots of all steps of a branch. A padding request's are 0.
  [[nodiscard]] LOCKSTEP_HD Source branch(const Batch& batch, Row row) const {
    const int steps = batch.branches.steps;
    if (!batch.requests.is_real(row.item)) return Source::zeros(steps);
    if (draft_slots) return {draft_slots, 0, int64_t{row.index} * steps, steps, steps};
    const int64_t column =
        batch.branches.column(batch.encoder(row.item) + batch.length(row.item), row.member);
    return batch.requests.tokens(row.item, static_cast<int>(column), steps);
  }

  /// A padding request's nodes all see one another.
  [[nodiscard]] LOCKSTEP_HD Path of(const Batch& batch, Row row, int step) const {
    if (batch.mode == Mode::draft_decode) return {branch(batch, row).part(0, batch.added(step))};
    const int length = batch.length(row.item);
    const int nodes = batch.draft_tokens;
    const Source slots = batch.requests.tokens(row.item, batch.encoder(row.item) + length, nodes);
    if (!batch.requests.is_real(row.item)) return {slots};
    return {slots, bytes() + row.start + int64_t{row.member} * (length + nodes) + length};
  }

  template <class Team, class Tile>
  LOCKSTEP_HD void check(Team& team, const Tile& tile, const Batch& batch, Row row, const Path& path) const {
    if (path.bits != nullptr) check_node(team, tile, batch, row, path.bits);
    if (!draft_slots || !batch.branches.own_pages() || !batch.requests.is_real(row.item)) return;
    const Source slots = branch(batch, row);
    const int end = batch.encoder(row.item) + batch.length(row.item);
    tile.each(slots.count, [&](int u) {
      const int64_t offset = (int64_t{end} + u) % batch.branches.page_size;
      if (translated(team, slots, u, batch.requests.into(Pool::full)) % batch.branches.page_size == offset)
        return;
      team.report({Cause::branch_offset, draft_slots.name, slots[u], offset, 0, slots.index(u)});
    });
  }

 private:
  [[nodiscard]] LOCKSTEP_HD const uint8_t* bytes() const { return static_cast<const uint8_t*>(mask.data); }

  /// A graph's inputs are buffers, which may be longer.
  template <class Team>
  static LOCKSTEP_HD void check_size(Team& team, const Batch& batch, const Input& list, int64_t size) {
    if (list.rows < size || (list.rows > size && !batch.in_graph())) {
      team.report({Cause::size, list.name, list.rows, size});
    }
  }

  /// A node's row is its parent's, plus the node itself. Only the host reads the columns of the prefix, which
  /// are most of the mask and which nothing uses.
  template <class Team, class Tile>
  LOCKSTEP_HD void check_node(Team& team, const Tile& tile, const Batch& batch, Row row,
                              const uint8_t* bits) const {
    const int node = row.member;
    const int length = batch.length(row.item);
    const auto expect = [&](int j, int bit) {
      if (bits[j] != bit) team.report({Cause::tree, mask.name, bits[j], row.item, node, bits + j - bytes()});
    };
    if constexpr (Team::kOnHost) {
      if (!team.checking()) return;
      uint8_t wrong = 0;
      for (int j = -length; j < 0; ++j) wrong |= bits[j] ^ 1;
      for (int j = -length; j < 0 && wrong != 0; ++j) expect(j, 1);
    }
    int parent = greater(node - 1, 0);
    while (parent > 0 && bits[parent] == 0) --parent;
    const uint8_t* inherited = bits - int64_t{node - parent} * (length + batch.draft_tokens);
    tile.each(batch.draft_tokens, [&](int j) {
      expect(j, j == node || j == parent || (j < parent && inherited[j] != 0) ? 1 : 0);
    });
  }
};

}  // namespace lockstep::rules
