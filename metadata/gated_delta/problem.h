// A gated delta call after its shapes were checked: plain data, which a kernel takes by value.
#pragma once

#include <cstdint>

#include "metadata/dtype.h"
#include "metadata/index_array.h"

namespace lockstep::gated_delta {

inline constexpr int kChunk = 64;
inline constexpr int kMaxHeadSize = 256;
inline constexpr int kMaxHeads = 1 << 12;
inline constexpr int kMaxSequences = 65535;
inline constexpr int kMaxPooledSequences = 1 << 14;
inline constexpr int kMaxTokenHeads = 1 << 29;

/// The state index of a padding sequence, which starts from zeros and keeps no state.
inline constexpr int kNoState = -1;

/// Tokens [first, first + length) of one entry of the batch axis.
struct Span {
  int outer = 0, first = 0, length = 0;
};

/// `width` contiguous values for each token and head. Strides count elements.
struct TokenArray {
  void* data = nullptr;
  int64_t outer_stride = 0, token_stride = 0, head_stride = 0;
  int width = 0;  ///< 0: absent.
  DType dtype = DType::f32;

  LOCKSTEP_HD explicit operator bool() const { return width != 0; }
  [[nodiscard]] LOCKSTEP_HD int64_t index(const Span& span, int token, int head) const {
    return span.outer * outer_stride + (span.first + token) * token_stride + head * head_stride;
  }
  [[nodiscard]] LOCKSTEP_HD char* at(const Span& span, int token, int head) const {
    return static_cast<char*>(data) + index(span, token, head) * size_of(dtype);
  }
};

/// A [Dk, Dv] matrix for each row and head. Strides count elements.
struct StateArray {
  void* data = nullptr;
  int64_t row_stride = 0, head_stride = 0;
  int key_stride = 0, value_stride = 0;

  /// Null if the array is absent or the row is kNoState.
  template <class T>
  [[nodiscard]] LOCKSTEP_HD T* matrix(int row, int head) const {
    if (data == nullptr || row == kNoState) return nullptr;
    return static_cast<T*>(data) + row * row_stride + head * head_stride;
  }
  [[nodiscard]] LOCKSTEP_HD int index(int key, int value) const {
    return key * key_stride + value * value_stride;
  }
};

/// How the tokens divide into sequences.
struct Batch {
  int sequences = 0;
  int length = 0;  ///< Of the token axis.
  IndexArray cu_seqlens;

  [[nodiscard]] LOCKSTEP_HD int tokens() const { return cu_seqlens ? length : sequences * length; }

  [[nodiscard]] LOCKSTEP_HD bool holds(int64_t first, int64_t end) const {
    return 0 <= first && first <= end && end <= length;
  }
  /// A sequence whose cu_seqlens entries are impossible is empty.
  [[nodiscard]] LOCKSTEP_HD Span between(int64_t first, int64_t end) const {
    return holds(first, end) ? Span{0, static_cast<int>(first), static_cast<int>(end - first)} : Span{};
  }
  [[nodiscard]] LOCKSTEP_HD Span sequence(int n) const {
    return cu_seqlens ? between(cu_seqlens[n], cu_seqlens[n + 1]) : Span{n, 0, length};
  }

  // Each chunk has a slot, found without a sum over the sequences. Packed batches leave some slots unused.
  [[nodiscard]] LOCKSTEP_HD int slots() const {
    return cu_seqlens && sequences > 0 ? length / kChunk + sequences : sequences * ceil_div(length, kChunk);
  }
  [[nodiscard]] LOCKSTEP_HD int64_t first_slot(int n) const {
    return cu_seqlens ? cu_seqlens[n] / kChunk + n : int64_t{n} * ceil_div(length, kChunk);
  }
  /// Empty for an unused slot.
  [[nodiscard]] LOCKSTEP_HD Span chunk_in(int slot) const {
    int n = cu_seqlens ? 0 : slot / ceil_div(length, kChunk);
    for (int end = cu_seqlens ? sequences : 0; end - n > 1;) {
      const int middle = (n + end) / 2;
      (first_slot(middle) <= slot ? n : end) = middle;
    }
    const Span whole = sequence(n);
    const int64_t chunk = slot - first_slot(n);
    if (chunk < 0 || chunk >= ceil_div(whole.length, kChunk)) return {};
    return chunk_of(whole, static_cast<int>(chunk));
  }
  [[nodiscard]] LOCKSTEP_HD static Span chunk_of(const Span& whole, int chunk) {
    return {whole.outer, whole.first + chunk * kChunk, lesser(kChunk, whole.length - chunk * kChunk)};
  }
  /// The chunks of the sequences before sequence n: the first row of `h` that it writes.
  [[nodiscard]] LOCKSTEP_HD int chunks_before(int n) const {
    if (!cu_seqlens) return n * ceil_div(length, kChunk);
    int chunks = 0;
    for (int earlier = 0; earlier < n; ++earlier) chunks += ceil_div(sequence(earlier).length, kChunk);
    return chunks;
  }
};

struct Problem {
  Batch batch;
  int heads = 0, key_heads = 0;
  int group = 1;  ///< Value heads for each key head.

  TokenArray q, k, v, o;
  TokenArray g, gk, gv, beta;
  TokenArray a_log, dt_bias;  ///< By head alone. With a_log, `g` holds the gate's input.
  float beta_ceiling = 0;  ///< If not 0, `beta` holds logits, and the strength is this times their sigmoid.
  float scale = 1;
  bool normalise = false;

  StateArray initial_state, final_state, chunk_states;
  bool value_first = false;  ///< Their key strides are 1, and otherwise their value strides.
  IndexArray state_indices;
  int state_rows = 0;

  /// An impossible index gives kNoState.
  [[nodiscard]] LOCKSTEP_HD int usable_row(int64_t index) const {
    return 0 <= index && index < state_rows ? static_cast<int>(index) : kNoState;
  }
  [[nodiscard]] LOCKSTEP_HD int state_row(int n) const {
    return state_indices ? usable_row(state_indices[n]) : n;
  }
};

/// Step 4 of the chunked form alone.
struct WuProblem {
  Batch batch;
  int heads = 0, group = 1;
  TokenArray k, v, beta, g_cumsum, inverse, w, u;
};

}  // namespace lockstep::gated_delta
