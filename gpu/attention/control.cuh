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
    whole = 64,     ///< Every key has a slot. From the walk: every key may have one.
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

inline constexpr int kItemSlots = 3;
inline constexpr int kOrderSlots = 4;
inline constexpr int kMaxBlock = 128;

/// What the planner asks the copiers to load.
struct Order {
  /// In an order for Q, `begin` is the sequence, `end` the first query's row and `owner` the count of rows.
  Step step;
  int kv_head;
  int first_row;  ///< For Q: among the rows of the first query.
  /// The slot of each key, or the page and offset of each box. kNoSlot stands for zeros.
  alignas(8) int slots[kMaxBlock];
};

struct Control {
  /// Q for each warpgroup, then K and V for each stage, then the items and the orders.
  Channel channels[2 + 2 * kMaxStages + kItemSlots + kOrderSlots];
  Step steps[kMaxStages];  ///< Sent with K.
  Item items[kItemSlots];
  Order orders[kOrderSlots];

  static constexpr int kFirstStage = 2;
  static constexpr int kFirstItem = kFirstStage + 2 * kMaxStages;
  static constexpr int kFirstOrder = kFirstItem + kItemSlots;

  __device__ __forceinline__ Channel& q(int warpgroup) { return channels[warpgroup]; }
  __device__ __forceinline__ Channel& k(int stage) { return channels[kFirstStage + stage]; }
  __device__ __forceinline__ Channel& v(int stage) { return channels[kFirstStage + kMaxStages + stage]; }
  __device__ __forceinline__ Channel& item(int slot) { return channels[kFirstItem + slot]; }
  __device__ __forceinline__ Channel& order(int slot) { return channels[kFirstOrder + slot]; }

  /// Every warp arrives once.
  __device__ __forceinline__ void init(const Params& params, int thread) {
    if (thread >= kFirstOrder + kOrderSlots) return;
    constexpr int kCopyWarps = kCopyThreads / 32;
    const int fillers = thread >= kFirstStage && params.idle_group_widens ? 4 : kCopyWarps;
    const int readers = thread < kFirstStage ? 4 : 8;
    channels[thread].full.init_for_warps(thread < kFirstItem ? fillers : 1);
    channels[thread].empty.init_for_warps(thread < kFirstOrder ? readers : kCopyWarps);
    channels[thread].landed.init_for_warps(kCopyWarps);
    ptx::fence_async_proxy();
  }
};
static_assert(sizeof(Control) <= kControlBytes);

/// The latent form has a barrier for the weights of each stage.
enum NamedBarrier : int { kFirstTurn = 1, kSecondTurn, kQueriesListed, kScoresDone, kWeightsFull };

/// The block's shared memory.
struct Shared {
  [[nodiscard]] __device__ __forceinline__ static char* base() {
    extern __shared__ __align__(1024) char memory[];
    return memory;
  }
  [[nodiscard]] __device__ __forceinline__ static uint32_t address(int offset) {
    return ptx::shared_address(base()) + offset;
  }
  [[nodiscard]] __device__ __forceinline__ static Control& control() {
    return *reinterpret_cast<Control*>(base() + kControlAt);
  }
};

}  // namespace lockstep::gpu::attention
