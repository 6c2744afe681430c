// Brings a tile's queries into shared memory, for the decode kernel's scorers.
#pragma once

#include "gpu/attention/decode/memory.cuh"
#include "gpu/ptx/convert.cuh"

namespace lockstep::gpu::attention::decode {

template <class M>
class Queries {
 public:
  __device__ __forceinline__ explicit Queries(const AttentionProblem& p) : p_(p) {}

  /// Eight threads share a row. In the latent form the rotary part comes last.
  __device__ __forceinline__ void load(const Item& item, int rows) const {
    constexpr int kPanels = M::kQueryWidth / ptx::kPanelWidth;
    const int chunk = group_thread() % 8;
#pragma unroll 1
    for (int first = 0; first < rows; first += kGroupThreads / 8) {
      const int row = lesser(first + group_thread() / 8, rows - 1);
      const bool inside = row == first + group_thread() / 8;
      const RowName name = name_of_row(p_, item.kv_head, item.rows.begin + row);
      uint4 eights[kPanels];
#pragma unroll
      for (int panel = 0; panel < kPanels; ++panel) {
        const bool is_latent = M::kLatent && panel < kPanels - 1;
        const Vectors& q = is_latent ? p_.qv : p_.q;
        eights[panel] = read_eight(q, q.at(item.sequence.index, item.sequence.row(p_, name.query), name.head),
                                   (M::kLatent && !is_latent ? 0 : panel * ptx::kPanelWidth) + 8 * chunk);
      }
#pragma unroll
      for (int panel = 0; panel < kPanels; ++panel) {
        if (inside) store_eight(M::get().queries + panel * M::kRowPanelBytes, row, chunk, eights[panel]);
      }
    }
  }

 private:
  __device__ __forceinline__ uint4 read_eight(const Vectors& q, const char* row, int column) const {
    if (column >= q.width) return {};
    if (!has_packed_queries()) return *reinterpret_cast<const uint4*>(row + 2 * column);
    const uint2 packed = *reinterpret_cast<const uint2*>(row + column);
    return {packed.x, packed.y};
  }

  [[nodiscard]] __device__ __forceinline__ bool has_packed_queries() const {
    return M::kPacked && M::kType == DType::bf16 && p_.q.dtype == DType::e4m3;
  }

  __device__ __forceinline__ void store_eight(char* panel, int row, int chunk, uint4 eight) const {
    if constexpr (M::kPacked) {  // In the order of Product::widen_two_steps.
      if (has_packed_queries()) eight = ptx::widen_e4m3_eight<M::kType>(eight.x, eight.y);
      panel += chunk % 2 * 8;
      *reinterpret_cast<uint2*>(panel + ptx::swizzled(row, chunk & ~1)) = {eight.x, eight.z};
      *reinterpret_cast<uint2*>(panel + ptx::swizzled(row, chunk | 1)) = {eight.y, eight.w};
    } else {
      *reinterpret_cast<uint4*>(panel + ptx::swizzled(row, chunk)) = eight;
    }
  }

  const AttentionProblem& p_;
};

}  // namespace lockstep::gpu::attention::decode
