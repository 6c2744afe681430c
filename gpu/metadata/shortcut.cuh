// A grid that takes the shortcut. Each block has a thread for each request.
#pragma once

#include "gpu/metadata/shortcut.h"
#include "gpu/metadata/team.cuh"

namespace lockstep::gpu::metadata {

/// Reports a tile's invalid slots, unless they are leftovers.
inline __device__ __noinline__ void check_tile(const rules::FlashMain& rule, rules::ViolationRecord* flag,
                                               int b, int first, int width) {
  const rules::Batch& batch = rule.batch;
  Team team(flag, 0);
  const Team::Tile tile(team, first);
  const Source pages = batch.pages(b, batch.length(b) + batch.added(team.step), width);
  tile.check(pages, batch.requests.into(rules::Pool::full));
  if (rule.swa_page_table) tile.check(pages, batch.requests.into(rules::Pool::window));
}

class ShortcutGrid {
 public:
  __device__ ShortcutGrid(const Shortcut& shortcut, const rules::FlashMain& rule,
                          rules::ViolationRecord* flag, unsigned list_blocks)
      : s_(shortcut), rule_(rule), flag_(flag), list_blocks_(list_blocks) {}

  /// False in every block of a step, with nothing written, if a request is out of bounds.
  __device__ __forceinline__ bool run() const {
    __shared__ unsigned rows[kThreads];
    __shared__ unsigned maxima[2][kWarps];
    const Request own = threadIdx.x < size() ? read(threadIdx.x) : Request{};
    rows[threadIdx.x] = own.row;
    const unsigned longest = block_max(own.keys, maxima[0]);
    if (longest > s_.most_keys) return false;
    if (blockIdx.x >= list_blocks_) {
      const int width = s_.to_page.page.cover(static_cast<int>(longest));
      s_.to_window_page.mapping ? write_tables<true>(rows, width) : write_tables<false>(rows, width);
    } else if (blockIdx.x == 0) {
      write_lists(own, longest, block_max(own.counted_queries, maxima[1]));
    }
    return true;
  }

 private:
  static constexpr unsigned kOutOfBounds = ~0U;

  struct Request {
    unsigned row = 0, keys = 0;  ///< `keys` is out of bounds if anything is.
    unsigned queries = 0, counted_queries = 0;
  };

  [[nodiscard]] __device__ unsigned size() const { return s_.size.value(); }

  /// An entry that is negative or past int32 gives a value past int32.
  static __device__ __forceinline__ unsigned entry_or(const Shortcut::List& list, unsigned i,
                                                      unsigned absent) {
    if (list.words == nullptr) return absent;
    const unsigned* entry = list.words + (i << list.wide);
    const unsigned low = entry[0], high = entry[list.wide];
    return high * list.wide != 0 ? kOutOfBounds : low;
  }

  static __device__ __forceinline__ int* row_of(const Shortcut::Target& target, unsigned row = 0) {
    return target.data + (uint64_t{blockIdx.y} * target.step_stride + uint64_t{row} * target.row_stride);
  }

  __device__ __forceinline__ Request read(unsigned b) const {
    const unsigned row = entry_or(s_.indices, b, 0);
    const unsigned length = entry_or(s_.lengths, b, 0);
    const unsigned real_size = entry_or(s_.real_size, 0, s_.fixed_real_size);
    const unsigned queries = entry_or(s_.queries, b, s_.fixed_queries);
    const unsigned prefix = entry_or(s_.prefixes, b, length - queries);
    const bool real = b < real_size;
    const bool agree = (queries <= length) & (prefix == length - queries);
    const bool within = (row < s_.table_rows) & (s_.least_length <= length) & (length <= s_.most_keys) &
                        (real_size <= size()) & (queries - 1 < s_.most_queries) &
                        (agree | !(s_.extends & real));
    return {row, within ? length + s_.added + blockIdx.y : kOutOfBounds, queries,
            real || s_.counts_padding ? queries : 1};
  }

  __device__ __forceinline__ void write_lists(const Request& own, unsigned longest,
                                              unsigned most_queries) const {
    scan_block({own.keys, static_cast<int>(own.queries), 0}, size());
    const unsigned b = threadIdx.x;
    if (b >= size()) return;
    const Offsets through = shared().offsets[b + 1];
    row_of(s_.cache_seqlens)[b] = static_cast<int>(own.keys);
    row_of(s_.cu_seqlens_k)[b + 1] = static_cast<int>(through.advance);
    row_of(s_.cu_seqlens_q)[b + 1] = through.rows;
    if (b > 0) return;
    *row_of(s_.cu_seqlens_k) = *row_of(s_.cu_seqlens_q) = *row_of(s_.encoder_max_seq_len_k) = 0;
    *row_of(s_.max_seq_len_k) = static_cast<int>(longest);
    *row_of(s_.max_seq_len_q) = static_cast<int>(most_queries);
  }

  /// Tiles are numbered down the columns, so that the divisor is one that the host knows.
  template <bool kMapped>
  __device__ __forceinline__ void write_tables(const unsigned* rows, int width) const {
    const unsigned peers = gridDim.x - list_blocks_;
    const unsigned pitch = s_.to_page.page.value();
    const Translation to_page{s_.to_page.slots,
                              s_.to_page.page};  // The compiler sees that it has no mapping.
#pragma unroll 1
    for (unsigned tile = warp_id() * peers + blockIdx.x - list_blocks_;; tile += peers * kWarps) {
      const unsigned column = s_.size.divide(static_cast<int>(tile));
      if (column >= ceil_div<unsigned>(width, kTileWidth)) return;
      const unsigned b = tile - column * size();
      const int first = static_cast<int>(column) * kTileWidth;
      const int* from = s_.req_to_token + (uint64_t{rows[b]} * s_.table_stride + first * pitch);
      __builtin_assume(from != nullptr);
      const auto job = [&](const Shortcut::Target& table) {
        return TileCopy{reinterpret_cast<const char*>(from),
                        reinterpret_cast<char*>(row_of(table, b) + first),
                        pitch * 4,
                        lesser(width - first, kTileWidth),
                        false,
                        false};
      };
      const bool valid =
          kMapped ? copy_tile_twice(job(s_.page_table), to_page, job(s_.swa_page_table), s_.to_window_page)
                  : copy_tile(job(s_.page_table), to_page);
      if (!valid) check_tile(rule_, flag_, static_cast<int>(b), first, width);
    }
  }

  const Shortcut& s_;
  const rules::FlashMain& rule_;
  rules::ViolationRecord* flag_;
  unsigned list_blocks_;
};

}  // namespace lockstep::gpu::metadata
