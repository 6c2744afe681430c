// Tree verify by both routes.
#include "backend/serving/passes.h"
#include "tools/bench/attention/workload.h"
#include "tools/bench/suite.h"

namespace lockstep::bench {
namespace {

double cascade_microseconds(const Workload& work) {
  Passes passes(gpu::zeros(DType::u8, {max_workspace_bytes()}));
  const AttentionArgs first = arguments_of(work, Device::cuda)[0];
  passes.cascade(first, allocate_result(first));  // It allocates now, and not under the capture.
  return microseconds(
      work, Device::cuda,
      [&](const AttentionArgs& args, const AttentionResult& result, const Tensor& /*workspace*/,
          gpu::Stream stream) { passes.cascade(args, result, stream); });
}

std::vector<io::Table> time_trees(Device device) {
  io::Table table{"tree verify",
                  {"requests", "prefix", "topk", "nodes", "one pass us", "cascade us", "floor us"}};
  for (const auto& [count, prefix] : {std::pair{1, 1000}, {1, 8000}, {1, 32000}, {16, 1000}, {16, 8000}}) {
    for (const auto& [topk, nodes] : {std::pair{4, 8}, {4, 32}, {8, 64}}) {
      const Workload work = Workload{"", {{count, nodes, prefix}}}.with(&Workload::topk, topk);
      table.rows.push_back({int64_t{count}, int64_t{prefix}, int64_t{topk}, int64_t{nodes},
                            microseconds(work, device), cascade_microseconds(work),
                            demand_of(work).floor_microseconds()});
    }
  }
  return {table};
}

const Registered<Suite> entry{{"trees", "One-pass tree verify beside the cascade", Needs::gpu, time_trees}};

}  // namespace
}  // namespace lockstep::bench
