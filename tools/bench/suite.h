// A suite of `lockstep bench`. Each one registers itself from its own file:
//
//   const Registered<Suite> entry{{"decode", "Paged decode", Needs::gpu, time_decode}};
#pragma once

#include <functional>

#include "gpu/runtime.h"
#include "tools/io/report.h"
#include "tools/registry.h"

namespace lockstep::bench {

enum class Needs : uint8_t { any_device, gpu };

struct Suite {
  std::string name;
  std::string help;
  Needs needs;
  std::vector<io::Table> (*run)(Device device);
};

/// The median GPU time of one call, replayed from a CUDA graph in short bursts.
///
/// `enqueue(copy, stream)` enqueues one call on inputs number `copy`. The calls rotate over `copies` of them.
double graph_microseconds(int copies, const std::function<void(int, gpu::Stream)>& enqueue);

/// How many copies of inputs of this size keep the L2 cache from helping.
int copies_for(int64_t bytes);

/// The median wall time of `work`, over about a third of a second and at least three runs.
double host_microseconds(const std::function<void()>& work);

}  // namespace lockstep::bench
