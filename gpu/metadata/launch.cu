#include "gpu/cuda_check.h"
#include "gpu/metadata/launch.h"
#include "gpu/metadata/team.cuh"

namespace lockstep::gpu {
namespace metadata {
namespace {

template <class Rule>
__global__ void __launch_bounds__(kThreads, 1)
    write_kernel(const __grid_constant__ Rule rule, rules::ViolationRecord* flag) {
  Team team(flag);
  const auto sizes = rule.measure(team);
  if (!team.failed()) return rule.write(team, sizes);
  if constexpr (requires { rule.abandon(team); }) rule.abandon(team);
}

template <class Rule>
__global__ void __launch_bounds__(kThreads, 1)
    finish_kernel(const __grid_constant__ Rule rule, rules::ViolationRecord* flag) {
  Team team(flag);
  rule.measure(team);
  if (!team.failed()) rule.finish(team);
}

/// A few tiles for each block, so that a small batch's jobs run side by side, and at most one wave of blocks.
unsigned blocks_for(const rules::Binder& fields) {
  constexpr int kTilesPerBlock = 4;
  const int64_t tiles = fields.output_rows() + fields.output_entries() / kTileWidth;
  const int wave = std::max(device_info().multiprocessors / fields.steps(), 1);
  return static_cast<unsigned>(std::min<int64_t>(tiles / kTilesPerBlock + 2, wave));
}

template <class Rule>
void launch(const Rule& rule, const rules::Binder& fields, rules::ViolationRecord* flag, Stream stream) {
  constexpr unsigned kFinishBlocks = 3;
  const auto steps = static_cast<unsigned>(fields.steps());
  write_kernel<<<dim3(blocks_for(fields), steps), kThreads, 0, stream>>>(rule, flag);
  if constexpr (rules::Finishing<Rule>) {
    if (rule.needs_finish()) finish_kernel<<<dim3(kFinishBlocks, steps), kThreads, 0, stream>>>(rule, flag);
  }
  check(cudaGetLastError(), "launching a metadata kernel");
}

}  // namespace
}  // namespace metadata

void launch_rule(const rules::Rule& rule, const rules::Binder& fields, rules::ViolationRecord* flag,
                 Stream stream) {
  std::visit([&](const auto& alternative) { metadata::launch(alternative, fields, flag, stream); }, rule);
}

}  // namespace lockstep::gpu
