// The blocks of a work item, as each of the decode kernel's warps walks them.
#pragma once

#include "gpu/attention/item.cuh"

namespace lockstep::gpu::attention::decode {

/// There is at least one block, even if the item has no keys.
class Blocks {
 public:
  __device__ __forceinline__ Blocks(const Grid& grid, const Item& item)
      : grid_(grid),
        keys_{uniform(item.keys.begin), uniform(item.keys.end)},
        block_(grid.block_at(keys_.begin)),
        chunk_end_(grid.chunk > 0 ? grid.origin(keys_.begin) + grid.chunk : INT32_MAX) {}

  [[nodiscard]] __device__ __forceinline__ Range block() const { return block_; }
  /// The item's keys in the block.
  [[nodiscard]] __device__ __forceinline__ Range keys() const { return block_.meet(keys_); }
  [[nodiscard]] __device__ __forceinline__ int keys_left() const { return keys_.end - block_.end; }
  [[nodiscard]] __device__ __forceinline__ bool is_last() const { return keys_left() <= 0; }

  /// Grid::block_at without its division. Returns whether there was another block.
  __device__ __forceinline__ bool advance() {
    const bool more = !is_last();
    if (block_.end == chunk_end_) chunk_end_ += grid_.chunk;
    block_ = {block_.end, lesser(block_.end + grid_.block, chunk_end_)};
    return more;
  }

 private:
  const Grid& grid_;
  Range keys_, block_;
  int chunk_end_;
};

}  // namespace lockstep::gpu::attention::decode
