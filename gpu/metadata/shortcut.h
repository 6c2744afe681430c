// The FlashAttention metadata of an ordinary batch, in a fraction of the rule's instructions.
//
// A short kernel pays some five cycles for each instruction before its first store. So the host reduces the
// rule's checks to a few bounds. A batch that keeps them is valid. Any other is left to the rule, which alone
// decides what is an error.
#pragma once

#include <optional>

#include "metadata/rules/flash_main.h"

namespace lockstep::gpu::metadata {

struct Shortcut {
  /// A contiguous list of int32 or int64. Null if it is absent.
  struct List {
    const unsigned* words = nullptr;
    unsigned wide = 0;
  };
  /// An output of int32.
  struct Target {
    int* data = nullptr;
    unsigned step_stride = 0, row_stride = 0;
  };

  List indices, lengths, real_size, queries, prefixes;
  unsigned fixed_real_size = 0, fixed_queries = 0;  ///< For lists that are absent.
  unsigned table_rows = 0, least_length = 0, most_keys = 0, most_queries = 0;
  unsigned added = 0;  ///< To each length, in step 0.
  bool extends = false;
  bool counts_padding = false;  ///< In max_seq_len_q.
  Divisor size;

  const int* req_to_token = nullptr;
  unsigned table_stride = 0;
  Target page_table, swa_page_table;
  rules::Translation to_page, to_window_page;
  Target cache_seqlens, cu_seqlens_q, cu_seqlens_k, max_seq_len_q, max_seq_len_k, encoder_max_seq_len_k;

  /// For a plain batch. None if an array has an unusual layout, or if bounds on each request are not enough.
  static std::optional<Shortcut> of(const rules::FlashMain& rule);
};

}  // namespace lockstep::gpu::metadata
