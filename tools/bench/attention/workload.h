// An attention call to time: random normal values in shuffled pages.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "backend/attention.h"

namespace lockstep::bench {

/// `count` requests alike.
struct Requests {
  int count = 1, queries = 1, keys = 0;
};

struct Workload {
  std::string name;
  std::vector<Requests> requests;
  int heads = 32, kv_heads = 8;
  int key_width = 128, value_width = 128;  ///< Above 256: absorbed MLA, with both parts in the key.
  int page_size = 64;
  DType type = DType::bf16;
  bool fp8_cache = false;
  bool sinks = false;
  int window = -1, chunk = 0;
  double softcap = 0;
  /// Above 0, the queries are a tree's nodes, this many to a level, and `keys` counts the prefix alone.
  int topk = 0;

  /// A copy with one field changed.
  template <class T>
  [[nodiscard]] Workload with(T Workload::* field, std::type_identity_t<T> value) const {
    Workload changed = *this;
    changed.*field = std::move(value);
    return changed;
  }
};

Workload mla(std::string name, Requests requests, int heads);

/// The least that any kernel must do.
struct Demand {
  double bytes = 0, operations = 0;

  /// At an H100's measured ceilings, with no launch cost.
  [[nodiscard]] double floor_microseconds() const;
};

Demand demand_of(const Workload& work);

/// Arguments on `device`: one set, or on the GPU enough sets that rotating over them defeats the L2 cache.
std::vector<AttentionArgs> arguments_of(const Workload& work, Device device);

/// Enqueues one call.
using Call =
    std::function<void(const AttentionArgs&, const AttentionResult&, const Tensor& workspace, gpu::Stream)>;

/// The median time of `call`, with num_splits = 1.
double microseconds(const Workload& work, Device device, const Call& call = attend);

}  // namespace lockstep::bench
