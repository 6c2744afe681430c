// One warp's copy of a tile of indices. All but dense tiles share one function, which keeps kernels small.
#pragma once

#include "gpu/metadata/block.cuh"

namespace lockstep::gpu::metadata {

inline constexpr int kEntriesPerLane = 16;
inline constexpr int kTileWidth = kLanes * kEntriesPerLane;

struct TileCopy {
  const char* from;  ///< Null stands for zeros.
  char* to;
  unsigned pitch;  ///< Of `from`, in bytes.
  int count;
  bool wide_from, wide_to;
};

/// Each stage handles all of a lane's entries before the next begins, so that their loads overlap.
template <int kCount, bool kDense = false>
struct LaneEntries {
  int entries[kCount] = {};
  unsigned excess = 0;  ///< Not 0 if some value does not fit in 31 bits.

  /// A lane past the end reads the last entry again, which spares it a branch.
  template <class Entry>
  __device__ __forceinline__ void load(const TileCopy& job) {
#pragma unroll
    for (int u = 0; u < kCount; ++u) {
      const unsigned j = lesser(u * kLanes + lane_id(), job.count - 1);
      set(u, __ldg(reinterpret_cast<const Entry*>(job.from + uint64_t{j} * job.pitch)));
    }
  }

  /// The addresses differ by constants.
  __device__ __forceinline__ void load_dense(const TileCopy& job) {
    const int* from = reinterpret_cast<const int*>(job.from) + lane_id();
#pragma unroll
    for (int u = 0; u < kCount; ++u) entries[u] = __ldg(from + u * kLanes);
  }

  template <class Entry>
  __device__ __forceinline__ void map_from(const rules::Translation& translation) {
    __builtin_assume(__isGlobal(translation.mapping.data));
#pragma unroll
    for (int u = 0; u < kCount; ++u) set(u, int64_t{translation.mapped_as<Entry>(entries[u])});
  }

  template <class Entry>
  __device__ __forceinline__ void store(const TileCopy& job) const {
    __builtin_assume(__isGlobal(job.to));
    Entry* to = reinterpret_cast<Entry*>(job.to) + lane_id();
#pragma unroll
    for (int u = 0; u < kCount; ++u) {
      if (kDense || u * kLanes < job.count - lane_id()) to[u * kLanes] = entries[u];
    }
  }

  __device__ __forceinline__ void set(int u, int32_t value) { entries[u] = value; }
  __device__ __forceinline__ void set(int u, int64_t value) {
    entries[u] = static_cast<int>(value);
    excess |= static_cast<unsigned>(value >> 32) | (static_cast<unsigned>(value) & 0x80000000U);
  }

  [[nodiscard]] __device__ __forceinline__ unsigned largest() const {
    unsigned top = 0;
#pragma unroll
    for (const int entry : entries) top = greater<unsigned>(top, entry);
    return top;
  }

  __device__ __forceinline__ void map(const rules::Translation& translation) {
    translation.mapping.wide ? map_from<int64_t>(translation) : map_from<int32_t>(translation);
  }

  __device__ __forceinline__ void translate(const rules::Translation& translation) {
    if (translation.mapping) map(translation);
    if (translation.page.value() == 1) return;
#pragma unroll
    for (int& entry : entries) entry = translation.page_of(entry);
  }

  __device__ __forceinline__ bool copy(const TileCopy& job, const rules::Translation& translation) {
    if constexpr (kDense) {
      load_dense(job);
    } else if (job.from != nullptr) {
      job.wide_from ? load<int64_t>(job) : load<int32_t>(job);
    }
    const bool known = translation.accepts(largest());
    if constexpr (!kDense) translate(translation);
    job.wide_to ? store<int64_t>(job) : store<int32_t>(job);
    return known && excess == 0;
  }
};

inline __device__ __noinline__ bool copy_any_tile(const TileCopy job, const rules::Translation translation) {
  constexpr int kFew = 4;
  if (job.count <= kFew * kLanes) return LaneEntries<kFew>().copy(job, translation);
  return LaneEntries<kEntriesPerLane>().copy(job, translation);
}

/// A full tile of adjacent int32 entries, which are copied as they are.
__device__ __forceinline__ bool is_dense(const TileCopy& job, const rules::Translation& translation) {
  return job.count == kTileWidth && job.from != nullptr && !job.wide_from && job.pitch == 4 &&
         !translation.mapping && translation.page.value() == 1;
}

/// False if one of this lane's entries is no valid slot, which may or may not be a leftover.
__device__ __forceinline__ bool copy_tile(const TileCopy& job, const rules::Translation& translation) {
  if (is_dense(job, translation)) return LaneEntries<kEntriesPerLane, true>().copy(job, translation);
  return copy_any_tile(job, translation);
}

/// The same for two jobs that differ only in where they write int32. The second has a mapping.
__device__ __forceinline__ bool copy_tile_twice(const TileCopy& job, const rules::Translation& translation,
                                                const TileCopy& mapped_job,
                                                const rules::Translation& mapping) {
  if (!is_dense(job, translation))
    return copy_any_tile(job, translation) & copy_any_tile(mapped_job, mapping);
  LaneEntries<kEntriesPerLane, true> slots;
  slots.load_dense(job);
  LaneEntries<kEntriesPerLane, true> mapped = slots;
  mapped.map(mapping);
  mapped.store<int32_t>(mapped_job);
  slots.store<int32_t>(job);
  return mapped.excess == 0 && mapping.accepts(slots.largest());
}

/// The address and the size are multiples of 16.
__device__ __forceinline__ void prefetch_to_l2(uintptr_t address, unsigned bytes) {
  asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(address), "r"(bytes));
}

}  // namespace lockstep::gpu::metadata
