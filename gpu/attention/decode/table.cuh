// How a loading warp of the decode kernel finds the slots of its keys, in steps that it can spread out.
#pragma once

#include "gpu/attention/decode/blocks.cuh"

namespace lockstep::gpu::attention::decode {

/// A lane has `kPerLane` keys of each block, 32 apart.
template <int kPerLane>
class Table {
 public:
  /// Null where there is nothing to read.
  struct Addresses {
    const int* of[kPerLane];
  };

  /// Nothing waits for the reads until the entries are used.
  struct Entries {
    int low[kPerLane], high[kPerLane];

    [[nodiscard]] __device__ __forceinline__ bool differ_from(const Entries& other) const {
      static_assert(kPerLane <= 2);
      return low[0] != other.low[0] || low[kPerLane - 1] != other.low[kPerLane - 1];
    }
  };

  struct Slots {
    int of[kPerLane];
    bool faulty;  ///< An entry points outside the cache.
  };

  /// `first_key` is the lane's first, counted from the start of a block.
  __device__ __forceinline__ Table(const AttentionProblem& p, const Sequence& sequence, int first_key)
      : p_(p), sequence_(sequence), first_key_(first_key) {}

  [[nodiscard]] __device__ __forceinline__ Addresses locate(const Blocks& blocks) const {
    Addresses addresses;
#pragma unroll
    for (int i = 0; i < kPerLane; ++i) {
      const int key = key_of(blocks, i);
      const void* entry = p_.form == KeyForm::csr ? p_.table.address(column_of(sequence_, key), 0)
                                                  : p_.table.address(sequence_.table_row,
                                                                     place_in_table(p_, sequence_, key).page);
      addresses.of[i] = p_.table && blocks.keys().contains(key) ? static_cast<const int*>(entry) : nullptr;
      asm volatile("" : "+l"(addresses.of[i]));  // Or the compiler puts this off until the read.
    }
    return addresses;
  }

  [[nodiscard]] __device__ __forceinline__ Entries read(const Addresses& addresses) const {
    Entries entries;
#pragma unroll
    for (int i = 0; i < kPerLane; ++i) {
      entries.low[i] = addresses.of[i] != nullptr ? __ldcg(addresses.of[i]) : 0;
      entries.high[i] = addresses.of[i] != nullptr && p_.table.wide ? __ldcg(addresses.of[i] + 1) : 0;
    }
    return entries;
  }

  [[nodiscard]] __device__ __forceinline__ Slots slots(const Blocks& blocks, const Entries& entries) const {
    Slots slots;
    slots.faulty = false;
#pragma unroll
    for (int i = 0; i < kPerLane; ++i) {
      const int key = key_of(blocks, i);
      const int slot = listed_slot(p_, sequence_, key, entries.high[i] == 0 ? entries.low[i] : -1);
      slots.of[i] = blocks.keys().contains(key) ? slot : kNoSlot;
      slots.faulty |= blocks.keys().contains(key) && slot == kNoSlot;
    }
    return slots;
  }

 private:
  [[nodiscard]] __device__ __forceinline__ int key_of(const Blocks& blocks, int i) const {
    return blocks.block().begin + first_key_ + 32 * i;
  }

  const AttentionProblem& p_;
  Sequence sequence_;
  int first_key_;
};

}  // namespace lockstep::gpu::attention::decode
