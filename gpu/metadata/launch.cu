#include "gpu/cuda_check.h"
#include "gpu/metadata/launch.h"
#include "gpu/metadata/team.cuh"

namespace lockstep::gpu {
namespace metadata {
namespace {

template <class Rule>
concept Batched = requires(const Rule& rule) { rule.batch.is_plain(); };

/// With kPlain the compiler drops what a plain batch never runs. These kernels last a few microseconds, and
/// much of that goes to fetching instructions.
template <class Rule, bool kPlain>
__global__ void __launch_bounds__(kThreads, 1)
    write_kernel(Rule rule, rules::ViolationRecord* flag, unsigned list_blocks) {
  if constexpr (kPlain) rule.batch.assume_plain();
  Team team(flag, list_blocks);
  const auto sizes = team.measure_quietly(rule);
  if (!team.failed()) return rule.write(team, sizes);
  team = Team(flag, list_blocks);
  rule.measure(team);  // This time it reports.
  if constexpr (requires { rule.abandon(team); }) rule.abandon(team);
}

template <class Rule>
__global__ void __launch_bounds__(kThreads, 1)
    finish_kernel(const __grid_constant__ Rule rule, rules::ViolationRecord* flag) {
  Team team(flag, gridDim.x);
  team.measure_quietly(rule);
  if (!team.failed()) rule.finish(team);
}

struct Blocks {
  unsigned lists, rows;
};

/// A few tiles for each block, so that a small batch's jobs run side by side, and at most one wave of blocks.
Blocks blocks_for(const rules::Binder& fields) {
  constexpr int kTilesPerBlock = 4;
  const int wave = device_info().multiprocessors / fields.steps();
  const int lists = std::clamp(wave / 16, 1, 4);
  const int64_t tiles = fields.output_rows() + fields.output_entries() / kTileWidth;
  const int64_t rows = std::min<int64_t>(tiles / kTilesPerBlock + 1, std::max(wave - lists, 1));
  return {static_cast<unsigned>(lists), static_cast<unsigned>(rows)};
}

template <class Rule>
void launch(const Rule& rule, const rules::Binder& fields, rules::ViolationRecord* flag, Stream stream) {
  const auto steps = static_cast<unsigned>(fields.steps());
  const Blocks blocks = blocks_for(fields);
  auto* kernel = write_kernel<Rule, false>;
  if constexpr (Batched<Rule>) {
    if (rule.batch.is_plain()) kernel = write_kernel<Rule, true>;
  }
  kernel<<<dim3(blocks.lists + blocks.rows, steps), kThreads, 0, stream>>>(rule, flag, blocks.lists);
  if constexpr (rules::Finishing<Rule>) {
    if (rule.needs_finish()) finish_kernel<<<dim3(blocks.lists, steps), kThreads, 0, stream>>>(rule, flag);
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
