// What the host hands to the attention kernels.
#pragma once

#include <cuda.h>
#include <vector_types.h>

#include "gpu/ptx/cache_policy.h"
#include "gpu/runtime.h"
#include "metadata/attention/schedule.h"
#include "reference/arithmetic.h"

namespace lockstep::gpu::attention {

/// The start of the workspace. Every call leaves `claimed` at zero.
struct WorkspaceHeader {
  int claimed;      ///< Work items taken from the queue.
  int split_rows;   ///< Entries of Pool::rows in the latest call.
  uint32_t faults;  ///< A bit for each Fault met.
};

/// A row whose parts wait to be folded. Part n is in slot `first_slot + n * slot_stride`.
struct alignas(16) SplitRow {
  int sequence, row, head;
  int parts, first_slot, slot_stride;
};

/// The order of each 16 columns in a slot. It lets the writing kernel's threads store what they hold.
enum class PoolOrder : uint8_t {
  plain,
  by_pairs,    ///< 0, 1, 8, 9, 2, 3, 10, 11 and so on.
  by_columns,  ///< 0, 8, 1, 9, 2, 10 and so on.
};

LOCKSTEP_HD int pooled_column(PoolOrder order, int index) {
  if (order == PoolOrder::by_pairs) return (index & ~14) | (index & 12) >> 1 | (index & 2) << 2;
  return order == PoolOrder::plain ? index : (index & ~15) | (index & 14) >> 1 | (index & 1) << 3;
}

/// A slot holds one row's state over one part.
struct Pool {
  SplitRow* rows;
  Normaliser* normalisers;
  float* outputs;  ///< As wide as the head class's values.
  PoolOrder order = PoolOrder::by_pairs;
};

struct SharedLayout {
  int stages;  ///< Of the ring of keys and values.
};

/// Q's rows are listed like slots of this size, counted from the item's first query.
inline constexpr int kQueryUnitBytes = 8;

/// Slot n of a cache is `n * slot_bytes + (n / page size) * gap_bytes` from its start.
struct SlotStrides {
  uint32_t slot_bytes;
  bool regular;  ///< There is no gap, and every row is aligned to 16 bytes.
  int64_t gap_bytes;
};

struct Params {
  CUtensorMap k_map, v_map;
  int box_rows;  ///< Keys in one box of the tensor maps. 0: there are no maps.
  SlotStrides k_strides, v_strides, q_strides, qv_strides;
  bool idle_group_widens;  ///< In thin tiles on an e4m3 cache. Otherwise the copiers widen it.
  ptx::CachePolicy key_policy = ptx::CachePolicy::normal;
  bool ordinary;    ///< See as_ordinary.
  bool plain_rows;  ///< See as_plain_rows.
  AttentionProblem problem;
  SchedulePolicy policy;
  SharedLayout shared;
  WorkspaceHeader* header;
  float4* folded;  ///< Each block's folded outputs, where shared memory has no room for them.
  Pool pool;
};

/// Defined in kernel.cuh and instantiated in instances/.
template <HeadClass kClass, DType kType>
void launch_attend(const Params& params, Stream stream);

/// With `sits_beside`, it takes so little of each SM that a decode kernel fits beside it.
void launch_combine(const Params& params, bool sits_beside, Stream stream);

}  // namespace lockstep::gpu::attention
