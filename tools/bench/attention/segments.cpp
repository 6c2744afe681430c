// What other segment sizes would cost: the trial behind the sizes in reference/arithmetic.h.
#include <array>

#include "gpu/attention/attend.h"
#include "tools/bench/attention/workload.h"
#include "tools/bench/suite.h"

namespace lockstep::bench {
namespace {

double microseconds_with(const Workload& work, int segment) {
  const Tensor workspace = gpu::zeros(DType::u8, {max_workspace_bytes()});
  return microseconds(work, Device::cuda,
                      [&](const AttentionArgs& args, const AttentionResult& result, const Tensor& /*fitted*/,
                          gpu::Stream stream) {
                        const gpu::attention::Hints hints{args.num_splits, args.max_seqlen_q, segment};
                        if constexpr (gpu::kBuilt)
                          gpu::attention::attend(describe(args, result), hints, workspace, stream);
                      });
}

std::vector<io::Table> time_segments(Device /*device*/) {
  constexpr int k = 1024;
  const std::vector<Workload> works{
      {"prefill 8x2048", {{8, 2 * k, 2 * k}}},
      {"prefill 2x8192", {{2, 8 * k, 8 * k}}},
      {"decode 1x8k", {{1, 1, 8 * k}}},
      {"decode 1x32k", {{1, 1, 32 * k}}},
      {"decode 1x32k 8q/1kv", {{1, 1, 32 * k}}, 8, 1},
      {"decode 8x8k 8q/1kv", {{8, 1, 8 * k}}, 8, 1},
      {"size 256, prefill 2x8192", {{2, 8 * k, 8 * k}}, 16, 8, 256, 256},
      {"size 256, decode 1x32k 8q/1kv", {{1, 1, 32 * k}}, 8, 1, 256, 256},
      mla("MLA 1x32k 16h", {1, 1, 32 * k}, 16),
      mla("MLA 32x4k 16h", {32, 1, 4 * k}, 16),
      mla("MLA 1x32k 128h", {1, 1, 32 * k}, 128),
      mla("MLA 32x4k 128h", {32, 1, 4 * k}, 128),
  };
  io::Table table{"microseconds by segment size", {"work", "256", "512", "1024", "2048"}};
  for (const Workload& work : works) {
    table.rows.push_back({work.name});
    for (const int segment : {256, 512, 1024, 2048})
      table.rows.back().emplace_back(microseconds_with(work, segment));
  }
  return {table};
}

const Registered<Suite> entry{{"segments", "Trial segment sizes", Needs::gpu, time_segments}};

}  // namespace
}  // namespace lockstep::bench
