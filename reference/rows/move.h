// Copies of K/V within the caches of many layers, for speculation.
#pragma once

#include <array>

#include "metadata/rules/requests.h"
#include "reference/rows/pieces.h"

namespace lockstep::rows {

/// A cache whose slots are each `bytes` contiguous bytes.
struct SlotBytes {
  char* data = nullptr;
  int64_t stride = 0;
  int slots = 0, bytes = 0;
  rules::Pool pool = rules::Pool::full;
};

/// A row is one cache with, before a draft, one token of one branch's partial page; or, after a verify, one
/// request's accepted path. A path's tokens move in order, each to a column at or before its own.
struct Move {
  static constexpr int kMaxCaches = 64;
  static constexpr int kBytes = 16;

  rules::Requests requests;
  rules::Input seq_lens, encoder_lens;
  rules::Branches branches;
  rules::Input accepted;  ///< [requests, depth]: request * nodes + node, then -1. Absent before a draft.
  int nodes = 0;
  int cache_count = 0, widest = 0;
  std::array<SlotBytes, kMaxCaches> caches;

  struct Row {
    SlotBytes cache;
    int request = 0;
    int from = 0, to = 0;  ///< Columns. A path's nodes count from `from`.
    int tokens = 0;
  };

  [[nodiscard]] LOCKSTEP_HD int jobs() const {
    return accepted ? 1 : (branches.topk - 1) * (branches.page_size - 1);
  }
  [[nodiscard]] LOCKSTEP_HD int64_t rows() const { return int64_t{requests.size} * jobs() * cache_count; }
  [[nodiscard]] LOCKSTEP_HD int pieces() const { return ceil_div(widest, kBytes); }

  template <class Reporter>
  LOCKSTEP_HD Row row(int64_t i, Reporter& reporter) const {
    const auto job = static_cast<uint32_t>(i) / cache_count;
    Watcher<Reporter> watcher{reporter};
    Row row{caches[i - int64_t{job} * cache_count], static_cast<int>(job / jobs())};
    requests.check(watcher, row.request);
    if (!requests.is_real(row.request)) return row;
    const int context = requests.context;
    const int encoder =
        encoder_lens ? checked_count(watcher, encoder_lens, row.request, 0, context, rules::Cause::context)
                     : 0;
    const int end = encoder + checked_count(watcher, seq_lens, row.request, 0, context - encoder - nodes,
                                            rules::Cause::context);
    if (accepted) {
      row.from = row.to = end;
      row.tokens = checked_depth(watcher, row.request);
    } else {
      plan_copy(watcher, row, static_cast<int>(job % jobs()), end, encoder);
    }
    for (int j = 0; j < row.tokens && !watcher.failed; ++j) {
      check_slot(watcher, row, source_column(row, j));
      check_slot(watcher, row, row.to + j);
    }
    if (watcher.failed) row.tokens = 0;
    return row;
  }

  LOCKSTEP_HD void piece(const Row& row, int j) const {
    const int bytes = lesser(row.cache.bytes - j * kBytes, kBytes);
    if (bytes <= 0) return;
    for_tokens(row, [&, offset = j * kBytes](const char* from, char* to) {
      store_packet(load_packet<kBytes>(from + offset, bytes), to + offset, bytes);
    });
  }

  void whole(const Row& row) const {
    for_tokens(row, [&](const char* from, char* to) { memmove(to, from, row.cache.bytes); });
  }

 private:
  template <class Copy>
  LOCKSTEP_HD void for_tokens(const Row& row, Copy copy) const {
    const auto address = [&](int column) { return row.cache.data + slot_at(row, column) * row.cache.stride; };
    for (int token = 0; token < row.tokens; ++token) {
      const int from = source_column(row, token);
      if (from != row.to + token) copy(address(from), address(row.to + token));
    }
  }

  template <class Reporter>
  struct Watcher {
    Reporter& reporter;
    bool failed = false;

    LOCKSTEP_HD void report(const rules::Violation& violation) {
      failed = true;
      reporter.report(violation);
    }
  };

  [[nodiscard]] LOCKSTEP_HD int source_column(const Row& row, int j) const {
    return row.from + (accepted ? static_cast<int>(accepted.at(row.request, j)) - row.request * nodes : 0);
  }
  [[nodiscard]] LOCKSTEP_HD int64_t slot_at(const Row& row, int column) const {
    return requests.into(row.cache.pool)(requests.tokens(row.request, column, 1)[0]);
  }

  template <class Reporter>
  LOCKSTEP_HD void check_slot(Reporter& reporter, const Row& row, int column) const {
    const rules::Source token = requests.tokens(row.request, column, 1);
    const int slot = translated(reporter, token, 0, requests.into(row.cache.pool));
    if (slot < row.cache.slots) return;
    const bool mapped = row.cache.pool == rules::Pool::window && requests.has_mapping();
    reporter.report({mapped ? rules::Cause::mapped_slot : rules::Cause::slot, token.input.name, token[0], 0,
                     row.cache.slots - 1, token.row, column});
  }

  /// The nodes of a path rise.
  template <class Reporter>
  LOCKSTEP_HD int checked_depth(Reporter& reporter, int b) const {
    const int64_t last = int64_t{b + 1} * nodes - 1;
    int64_t least = int64_t{b} * nodes;
    int depth = 0;
    for (; depth < accepted.columns && accepted.at(b, depth) != -1; ++depth) {
      const int64_t node = accepted.at(b, depth);
      if (node < least || node > last) {
        reporter.report({rules::Cause::range, accepted.name, node, least, last, b, depth});
        return 0;
      }
      least = node + 1;
    }
    return depth;
  }

  template <class Reporter>
  LOCKSTEP_HD void plan_copy(Reporter& reporter, Row& row, int job, int end, int encoder) const {
    const int64_t extent = branches.extent(end, branches.steps);
    checked_count(reporter, seq_lens, row.request, 0, requests.context - encoder - extent,
                  rules::Cause::context);
    const int partial = branches.partial(end);
    const int token = job % (branches.page_size - 1);
    row.from = end - partial + token;
    row.to = static_cast<int>(branches.column(end, job / (branches.page_size - 1) + 1)) - partial + token;
    row.tokens = token < partial ? 1 : 0;
  }
};

}  // namespace lockstep::rows
