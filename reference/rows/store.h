// New tokens' K and V go to their slots.
#pragma once

#include "metadata/transform/team.h"
#include "reference/rows/pieces.h"

namespace lockstep::rows {

/// K or V.
struct StoredPart {
  Vectors source;
  Cache cache;
  const float* scale = nullptr;

  [[nodiscard]] LOCKSTEP_HD int pieces() const { return ceil_div(source.width, kPiece); }
};

/// A row is one head of one token.
template <DType kFrom, DType kTo>
struct Store {
  StoredPart k, v;
  rules::Input slots, mapping;
  int heads = 0;

  struct Row {
    const char *k = nullptr, *v = nullptr;
    char *k_cache = nullptr, *v_cache = nullptr;  ///< Null if the token is skipped.
  };

  [[nodiscard]] LOCKSTEP_HD int64_t rows() const { return slots.rows * heads; }
  [[nodiscard]] LOCKSTEP_HD int pieces() const { return k.pieces() + v.pieces(); }

  template <class Reporter>
  LOCKSTEP_HD Row row(int64_t i, Reporter& reporter) const {
    const auto token = static_cast<uint32_t>(i) / heads;
    const auto head = static_cast<int>(i - int64_t{token} * heads);
    const int64_t given = slots[token];
    if (given == -1) return {};
    const int64_t limit = mapping ? mapping.rows : k.cache.slots;
    if (given < 0 || given >= limit) {
      reporter.report({rules::Cause::slot, slots.name, given, 0, limit - 1, token});
      return {};
    }
    const int64_t slot = mapping ? mapping[given] : given;
    if (slot < 0 || slot >= k.cache.slots) {
      reporter.report({rules::Cause::mapped_slot, slots.name, given, 0, k.cache.slots - 1, token});
      return {};
    }
    return {k.source.at(token, 0, head), v.source.at(token, 0, head), k.cache.at(slot, head),
            v.cache.at(slot, head)};
  }

  LOCKSTEP_HD void piece(const Row& row, int j) const {
    if (row.k_cache == nullptr) return;
    // One path for both parts, so that a warp does not diverge.
    const bool is_key = j < k.pieces();
    const int width = is_key ? k.source.width : v.source.width;
    const int index = is_key ? j : j - k.pieces();
    const auto given = Piece<kFrom>::load(is_key ? row.k : row.v, index, width);
    const float divisor = divisor_of(is_key ? k.scale : v.scale);
    Piece<kTo> stored{};
    for (int i = 0; i < kPiece; ++i) stored[i] = convert(given[i], divisor);
    stored.store(is_key ? row.k_cache : row.v_cache, index, width);
  }

  void whole(const Row& row) const {
    if (row.k_cache == nullptr) return;
    const auto copy = [](const char* from, char* to, int width, float divisor) {
      for (int i = 0; i < width; ++i) set_element(to, i, convert(element_at<kFrom>(from, i), divisor));
    };
    copy(row.k, row.k_cache, k.source.width, divisor_of(k.scale));
    copy(row.v, row.v_cache, v.source.width, divisor_of(v.scale));
  }

 private:
  static LOCKSTEP_HD float divisor_of(const float* scale) { return scale != nullptr ? *scale : 1; }

  /// The quotient is rounded to the input's type first, as dividing a tensor in place does.
  static LOCKSTEP_HD Element<kTo> convert(Element<kFrom> given, float divisor) {
    if constexpr (kFrom == kTo) {
      return given;
    } else {
      return Element<kTo>::of(Element<kFrom>::of(given.value() / divisor).value());
    }
  }
};

}  // namespace lockstep::rows
