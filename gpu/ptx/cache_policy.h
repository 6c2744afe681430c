// How L2 should treat the lines of a copy.
#pragma once

#include <cstdint>

namespace lockstep::gpu::ptx {

/// What createpolicy gives on Hopper. As a kernel's parameter it stays in a uniform register.
enum class CachePolicy : uint64_t {
  normal = 0x1000000000000000,
  evict_first = 0x12f0000000000000,  ///< For lines that are read once, lest they push out code and tables.
  evict_last = 0x14f0000000000000,
};

}  // namespace lockstep::gpu::ptx
