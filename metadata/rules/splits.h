// Into how many pieces SGLang's Triton decode cuts each request's keys.
#pragma once

#include "metadata/transform/binder.h"
#include "metadata/transform/team.h"

namespace lockstep::rules {

/// log2(length / 64) in float32, for a length of 128 or more. The two devices' own log2 may differ in the
/// last bit, so this sums a series in float64 and rounds once.
LOCKSTEP_HD float log2_of_64ths(int length) {
  double m = static_cast<float>(length);
  int exponent = -6;
  while (m > 1.4142135623730951) {
    m *= 0.5;
    ++exponent;
  }
  const double z = (m - 1) / (m + 1);
  double series = 0;
  for (const double term : {1. / 17, 1. / 15, 1. / 13, 1. / 11, 1. / 9, 1. / 7, 1. / 5, 1. / 3, 1.}) {
    series = series * (z * z) + term;
  }
  return static_cast<float>(exponent + series * z * 2.8853900817779268);
}

struct SplitRule {
  int most = 1;
  int tile = 0;    ///< Deterministic mode: the keys in a piece.
  int cores = 0;   ///< 0: always `most` pieces.
  int blocks = 1;  ///< Thread blocks for each row.

  /// Where the context is known, a tile size also sets `most`.
  static SplitRule bind(Binder& fields, int context = 0);

  [[nodiscard]] LOCKSTEP_HD bool is_adaptive() const { return tile == 0 && cores > 0; }

  /// The keys in a piece, for a batch of `rows` rows with these lengths.
  [[nodiscard]] LOCKSTEP_HD int piece(const Tally& lengths, int64_t rows) const {
    const int64_t high = greater(lengths.max, 1);
    const int64_t low = 8 * high < int64_t{10} * lengths.min ? high : greater(lengths.min, 1);
    const float spread = high > 128 ? log2_of_64ths(lengths.max) : 1.0F;
    const auto budget = static_cast<int64_t>(static_cast<float>(cores) * spread);
    const int64_t pieces = greater(ceil_div(high, low), ceil_div(budget, rows * blocks));
    return static_cast<int>(ceil_div(high, lesser<int64_t>(pieces, most)));
  }

  /// `group` equal entries for each of `size` requests.
  template <class Team, class Length>
  LOCKSTEP_HD void write(Team& team, const Output& splits, int size, int group, const Tally& lengths,
                         Length length) const {
    write_list(team, splits, size * group, [&](int z) -> int64_t {
      if (tile == 0 && cores == 0) return most;
      return ceil_div<int64_t>(length(z / group), tile > 0 ? tile : piece(lengths, size * group));
    });
  }
};

/// get_num_kv_splits.
struct KvSplits {
  Input seq_lens;
  int size = 0, group = 1;
  SplitRule rule;
  Output splits;

  static KvSplits bind(Binder& fields);

  template <class Team>
  LOCKSTEP_HD Tally measure(Team& team) const {
    const auto lengths = team.template survey<Tally>(size, [&](int b, Tally& tally) {
      tally.add(checked_count(team, seq_lens, b, rule.is_adaptive() ? 1 : 0, kMaxInt));
    });
    need_list(team, splits, size * group);
    return lengths;
  }

  template <class Team>
  LOCKSTEP_HD void write(Team& team, const Tally& lengths) const {
    rule.write(team, splits, size, group, lengths, [&](int b) { return seq_lens[b]; });
  }
};

}  // namespace lockstep::rules
