#include "tools/bench/attention/workload.h"

#include <algorithm>
#include <map>
#include <numeric>

#include "backend/device.h"
#include "property_tests/random.h"
#include "tools/bench/suite.h"

namespace lockstep::bench {
namespace {

bool is_latent(const Workload& work) { return work.key_width > kMaxHeadSize; }
DType cache_type(const Workload& work) { return work.fp8_cache ? DType::e4m3 : work.type; }

int64_t bytes_per_key(const Workload& work) {
  return int64_t{work.kv_heads} * (work.key_width + (is_latent(work) ? 0 : work.value_width)) *
         size_of(cache_type(work));
}

int depth_of(const Workload& work, int node) { return ceil_div(node, work.topk); }

/// On the GPU, a large tensor repeats a million values.
Tensor normal_values(props::Rng& rng, DType type, const Extents& shape, Device device) {
  if (device == Device::cpu) return props::normal_tensor(rng, type, shape);
  static std::map<DType, Tensor> patterns;
  Tensor& pattern = patterns[type];
  if (!pattern) pattern = props::normal_tensor(rng, type, {1000003});
  const Tensor flat = gpu::zeros(type, {byte_size(DType::u8, shape)});
  int64_t filled = std::min(pattern.elements(), flat.elements());
  gpu::copy(pattern.slice(0, 0, filled), flat.slice(0, 0, filled));
  for (; filled < flat.elements(); filled *= 2) {
    const int64_t count = std::min(filled, flat.elements() - filled);
    gpu::copy(flat.slice(0, 0, count), flat.slice(0, filled, filled + count));
  }
  return flat.reshape(shape);
}

/// Each level's nodes hang from random nodes of the level above. They are stored after the prefix.
void add_paths(const Workload& work, props::Rng& rng, const int* pages, int prefix, const Tensor& slots,
               int* lengths) {
  for (int node = 0; node < slots.shape[0]; ++node) {
    const int depth = depth_of(work, node);
    int* path = slots.as<int>() + node * slots.shape[1];
    const int64_t parent = depth <= 1 ? 0 : 1 + int64_t{depth - 2} * work.topk + rng.below(work.topk);
    std::copy_n(slots.as<int>() + parent * slots.shape[1], depth, path);
    const int column = prefix + node;
    path[depth] = pages[column / work.page_size] * work.page_size + column % work.page_size;
    lengths[node] = depth + 1;
  }
}

struct Lengths {
  std::vector<int> cu_seqlens_q{0}, keys, pages;
  int most_queries = 0;

  explicit Lengths(const Workload& work) {
    for (const Requests& r : work.requests) {
      for (int i = 0; i < r.count; ++i) {
        cu_seqlens_q.push_back(cu_seqlens_q.back() + r.queries);
        keys.push_back(r.keys);
        pages.push_back(ceil_div(r.keys + (work.topk > 0 ? r.queries : 0), work.page_size));
      }
      most_queries = std::max(most_queries, r.queries);
    }
  }
};

/// Gives the requests the next of `free_pages`.
void add_tables(const Workload& work, const Lengths& lengths, props::Rng& rng, const int*& free_pages,
                AttentionArgs& args) {
  const int64_t tokens = lengths.cu_seqlens_q.back();
  args.page_table = Tensor::zeros(DType::i32, {std::ssize(lengths.keys), std::ranges::max(lengths.pages)});
  if (work.topk > 0) {
    args.tail_slots = Tensor::zeros(DType::i32, {tokens, depth_of(work, lengths.most_queries - 1) + 1});
    args.tail_lens = Tensor::zeros(DType::i32, {tokens});
  }
  for (int b = 0; b < std::ssize(lengths.keys); ++b) {
    std::copy_n(free_pages, lengths.pages[b], args.page_table.slice(0, b, b + 1).as<int>());
    const int first = lengths.cu_seqlens_q[b];
    if (work.topk > 0) {
      add_paths(work, rng, free_pages, lengths.keys[b],
                args.tail_slots.slice(0, first, lengths.cu_seqlens_q[b + 1]),
                args.tail_lens.as<int>() + first);
    }
    free_pages += lengths.pages[b];
  }
}

}  // namespace

Workload mla(std::string name, Requests requests, int heads) {
  return {std::move(name), {requests}, heads, 1, kMaxLatentSize + kMaxRotarySize, kMaxLatentSize};
}

double Demand::floor_microseconds() const { return std::max(bytes / 3109e3, operations / 794e6); }

Demand demand_of(const Workload& work) {
  Demand demand;
  for (const Requests& r : work.requests) {
    double pairs = 0;
    int lowest = r.keys;
    for (int i = 0; i < r.queries; ++i) {
      const int position = work.topk > 0 ? r.keys + depth_of(work, i) : r.keys - r.queries + i;
      const int first = std::max(work.window >= 0 ? position - work.window : 0,
                                 work.chunk > 0 ? position / work.chunk * work.chunk : 0);
      pairs += position + 1 - first;
      lowest = std::min(lowest, first);
    }
    const double row = work.heads * (work.key_width + work.value_width);
    demand.operations += 2 * row * pairs * r.count;
    demand.bytes +=
        r.count * (static_cast<double>((r.keys - lowest) * bytes_per_key(work)) + 2 * row * r.queries);
  }
  return demand;
}

std::vector<AttentionArgs> arguments_of(const Workload& work, Device device) {
  props::Rng rng(1);
  const Lengths lengths(work);
  const int pages = std::accumulate(lengths.pages.begin(), lengths.pages.end(), 0);
  const int copies =
      device == Device::cuda ? copies_for(int64_t{pages} * work.page_size * bytes_per_key(work)) : 1;
  std::vector<int> order(int64_t{pages} * copies);
  std::iota(order.begin(), order.end(), 0);
  rng.shuffle(order);

  AttentionArgs shared{.causal = true,
                       .window_left = work.window,
                       .attention_chunk = work.chunk,
                       .softcap = work.softcap,
                       .num_splits = 1,
                       .max_seqlen_q = lengths.most_queries};
  const auto cache = [&](int width) {
    return normal_values(rng, cache_type(work), {std::ssize(order), work.page_size, work.kv_heads, width},
                         device);
  };
  shared.q = normal_values(rng, work.type, {lengths.cu_seqlens_q.back(), work.heads, work.key_width}, device);
  shared.k_cache = cache(work.key_width);
  shared.v_cache = is_latent(work) ? shared.k_cache.slice(-1, 0, work.value_width) : cache(work.value_width);
  shared.cu_seqlens_q = Tensor::of(DType::i32, lengths.cu_seqlens_q);
  shared.cache_seqlens = Tensor::of(DType::i32, lengths.keys);
  if (work.sinks) shared.sinks = props::normal_tensor(rng, DType::bf16, {work.heads});
  if (work.fp8_cache) shared.k_descale = shared.v_descale = Tensor::of(DType::f32, std::vector{0.75F});

  std::vector<AttentionArgs> sets(copies, shared);
  const int* free_pages = order.data();
  for (AttentionArgs& args : sets) {
    add_tables(work, lengths, rng, free_pages, args);
    for (const auto& [name, member] : kAttentionTensors) args.*member = to_device(device, args.*member);
  }
  return sets;
}

double microseconds(const Workload& work, Device device, const Call& call) {
  const std::vector<AttentionArgs> sets = arguments_of(work, device);
  const AttentionResult result = allocate_result(sets[0]);
  if (device == Device::cpu) return host_microseconds([&] { call(sets[0], result, {}, nullptr); });
  const Tensor workspace = gpu::zeros(DType::u8, {workspace_bytes(sets[0])});
  const double time = graph_microseconds(static_cast<int>(sets.size()), [&](int copy, gpu::Stream stream) {
    call(sets[copy], result, workspace, stream);
  });
  check_workspace(workspace);
  return time;
}

}  // namespace lockstep::bench
