// What the planning, copying and computing warps tell each other, and the barriers between them.
#pragma once

#include "gpu/attention/geometry.h"
#include "gpu/attention/item.cuh"

namespace lockstep::gpu::attention {

/// threadIdx.x, read afresh. The compiler would otherwise work out whatever depends on it before the main
/// loop, and hold all that in registers.
__device__ __forceinline__ uint32_t fresh_thread() {
  uint32_t thread;
  asm volatile("mov.u32 %0, %%tid.x;" : "=r"(thread));
  return thread;
}

/// One block of keys for one item.
struct alignas(16) Step {
  enum Flag : uint32_t {
    masked = 1,
    opens_segment = 2,
    closes_segment = 4,  ///< The one before it, that is.
    first = 8,
    last = 16,
    boxed = 32,     ///< The copy engine fetches it.
    whole = 64,     ///< Every key has a slot.
    queries = 128,  ///< No step, but an order for the item's Q.
    stop = 256,     ///< No step, but the last order.
  };
  static constexpr int kEveryQuery = -1;

  int begin;  ///< The block's first position.
  int end;    ///< Past the last key to count.
  int owner;  ///< The one query whose tail the block holds, or kEveryQuery.
  uint32_t flags;

  [[nodiscard]] __device__ __forceinline__ bool has(Flag flag) const { return (flags & flag) != 0; }
};

struct Channel {
  ptx::Barrier full, empty;
  ptx::Barrier landed;  ///< Comes before `full` for a tile that the idle warpgroup widens.
};

inline constexpr int kItemSlots = 4;
inline constexpr int kOrderSlots = 3;
inline constexpr int kMaxBlock = 128;

/// What the planner asks the copiers to load.
struct Order {
  /// In an order for Q, `begin` is the sequence, `end` the first query's row and `owner` the count of rows.
  Step step;
  int kv_head;
  /// The slot of each key, or the page and offset of each box. kNoSlot stands for zeros.
  alignas(8) int slots[kMaxBlock];
};

struct Control {
  /// Q, then K and V for each stage, then the items and the orders.
  Channel channels[1 + 2 * kMaxStages + kItemSlots + kOrderSlots];
  Step steps[kMaxStages];  ///< Sent with K.
  Item items[kItemSlots];
  Order orders[kOrderSlots];
  Normaliser shared_rows[kWarpgroupRows];  ///< The latent form sends these with the weights.

  static constexpr int kFirstItem = 1 + 2 * kMaxStages;
  static constexpr int kFirstOrder = kFirstItem + kItemSlots;

  __device__ __forceinline__ Channel& q() { return channels[0]; }
  __device__ __forceinline__ Channel& k(int stage) { return channels[1 + stage]; }
  __device__ __forceinline__ Channel& v(int stage) { return channels[1 + kMaxStages + stage]; }
  __device__ __forceinline__ Channel& item(int slot) { return channels[kFirstItem + slot]; }
  __device__ __forceinline__ Channel& order(int slot) { return channels[kFirstOrder + slot]; }

  /// Every warp arrives once.
  __device__ __forceinline__ void init(const Params& params, int thread) {
    if (thread >= kFirstOrder + kOrderSlots) return;
    constexpr int kCopyWarps = kCopyThreads / 32;
    const int fillers = thread > 0 && params.idle_group_widens ? kWarpgroup / 32 : kCopyWarps;
    channels[thread].full.init(thread < kFirstItem ? fillers : 1);
    channels[thread].empty.init(thread < kFirstOrder ? 2 * kWarpgroup / 32 : kCopyWarps);
    channels[thread].landed.init(kCopyWarps);
    ptx::fence_async_proxy();
  }
};
static_assert(sizeof(Control) <= kControlBytes);

enum NamedBarrier : int { kFirstTurn = 1, kSecondTurn, kWeightsFull, kWeightsEmpty };

/// The block's shared memory.
struct Shared {
  const SharedLayout& layout;

  [[nodiscard]] __device__ __forceinline__ static char* base() {
    extern __shared__ __align__(1024) char memory[];
    return memory;
  }
  [[nodiscard]] __device__ __forceinline__ static uint32_t address(int offset) {
    return ptx::shared_address(base()) + offset;
  }
  [[nodiscard]] __device__ __forceinline__ Control& control() const {
    return *reinterpret_cast<Control*>(base() + layout.control);
  }
};

/// A warpgroup's 64 rows are dealt to the tensor cores so that rows 0 to 31 are every thread's first row.
__device__ __forceinline__ int tile_row_of(int matrix_row) {
  return matrix_row / 16 * 8 + matrix_row % 8 + (matrix_row & 8) * 4;
}

}  // namespace lockstep::gpu::attention
