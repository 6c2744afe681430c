// An attention call after its shapes were checked: plain data, which a kernel takes by value.
#pragma once

#include <cstdint>

#include "metadata/divisor.h"
#include "metadata/dtype.h"
#include "metadata/index_array.h"

namespace lockstep {

inline constexpr int kMaxPosition = 1 << 29;
inline constexpr int kMaxHeadSize = 256;
inline constexpr int kMaxLatentSize = 512;
inline constexpr int kMaxRotarySize = 64;

/// Which keys of a tree's histories a call covers. A cascade is a `listed` pass and a `tail` pass.
enum class KeyPart : uint8_t { all, listed, tail };

enum class KeyForm : uint8_t { paged, dense, packed, csr };

/// Vectors addressed by (outer, row, head): (page, offset, head) in a cache, (sequence, token, head) in q.
struct Vectors {
  char* data = nullptr;
  int64_t outer_bytes = 0, row_bytes = 0, head_bytes = 0;
  int width = 0;
  DType dtype = DType::bf16;

  [[nodiscard]] LOCKSTEP_HD char* at(int64_t outer, int64_t row, int64_t head) const {
    return data + outer * outer_bytes + row * row_bytes + head * head_bytes;
  }
  /// Whether every vector starts and ends on a multiple of `bytes`, a power of two.
  [[nodiscard]] LOCKSTEP_HD bool is_aligned_to(int bytes) const {
    const auto address = static_cast<int64_t>(reinterpret_cast<uintptr_t>(data));
    return ((address | outer_bytes | row_bytes | head_bytes | int64_t{width} * size_of(dtype)) &
            (bytes - 1)) == 0;
  }
};

/// One factor for each sequence and KV head.
struct Descale {
  const float* data = nullptr;
  int64_t sequence_stride = 0, head_stride = 0;

  [[nodiscard]] LOCKSTEP_HD float at(int sequence, int kv_head) const {
    return data != nullptr ? data[sequence * sequence_stride + kv_head * head_stride] : 1.0F;
  }
};

struct AttentionProblem {
  /// In the latent (MLA) form a score is qv . v + q . k, with the latent columns first.
  Vectors q, qv, k, v, out, lse, sinks;
  bool latent = false;
  DType compute_type = DType::bf16;  ///< Of the widened operands, the weights and the output.

  int batch = 0, heads = 0, kv_heads = 0;
  int group = 1;    ///< Query heads for each KV head.
  int tokens = 0;   ///< Rows of q in all.
  int queries = 0;  ///< For each sequence, where cu_seqlens_q is absent.
  IndexArray cu_seqlens_q;
  Divisor by_group, by_page_size;

  KeyForm form = KeyForm::paged;
  int pages = 0, page_size = 1;
  int table_rows = 0;
  int64_t columns = 0;    ///< The keys that a table row, a dense page, the packed slots or kv_indices hold.
  IndexArray table;       ///< page_table or kv_indices.
  IndexArray key_starts;  ///< cu_seqlens_k or kv_indptr.
  IndexArray cache_seqlens, cache_batch_idx, cache_leftpad, key_offsets, query_offsets;

  IndexArray tail_slots, tail_lens;
  int max_tail = 0;
  KeyPart key_part = KeyPart::all;

  const uint8_t* mask = nullptr;
  int64_t mask_size = 0;
  IndexArray mask_indptr;

  int left = -1, right = -1;  ///< The window. Causal is right = 0.
  int chunk = 0;
  float scale = 1, softcap = 0;
  int temperature_len = 0;
  Descale q_descale, k_descale, v_descale;
};

}  // namespace lockstep
