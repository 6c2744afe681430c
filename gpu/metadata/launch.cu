#include "gpu/metadata/launch.h"
#include "gpu/metadata/team.cuh"
#include "gpu/overlapped_launch.cuh"
#include "gpu/ptx/barrier.cuh"

namespace lockstep::gpu {
namespace metadata {
namespace {

template <class Rule>
concept Batched = requires(const Rule& rule) { rule.batch.is_plain(); };

/// Measures again, and this time reports. Inlined, it would lengthen the path of a valid batch.
template <class Rule>
__device__ __noinline__ void reject(const Rule& rule, rules::ViolationRecord* flag, unsigned list_blocks) {
  Team team(flag, list_blocks);
  rule.measure(team);
  if constexpr (requires { rule.abandon(team); }) rule.abandon(team);
}

/// With kPlain the compiler drops what a plain batch never runs. These kernels last a few microseconds, and
/// much of that goes to the instructions before the first store.
template <class Rule, bool kPlain>
__global__ void __launch_bounds__(kThreads, 1)
    write_kernel(const __grid_constant__ Rule given, rules::ViolationRecord* flag, unsigned list_blocks) {
  Rule rule = given;
  if constexpr (kPlain) rule.batch.assume_plain();
  Team team(flag, list_blocks);
  ptx::wait_for_previous_kernel();
  if constexpr (Batched<Rule>) rule.batch.prefetch(team);
  if constexpr (requires { rule.prefetch(team); }) rule.prefetch(team);
  const auto sizes = team.measure_quietly(rule);
  if (team.failed()) return reject(given, flag, list_blocks);
  rule.write(team, sizes);
}

template <class Rule>
__global__ void __launch_bounds__(kThreads, 1)
    finish_kernel(const __grid_constant__ Rule rule, rules::ViolationRecord* flag) {
  Team team(flag, gridDim.x);
  ptx::wait_for_previous_kernel();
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
  launch_overlapped(kernel, {dim3(blocks.lists + blocks.rows, steps), kThreads}, stream, rule, flag,
                    blocks.lists);
  if constexpr (rules::Finishing<Rule>) {
    if (!rule.needs_finish()) return;
    launch_overlapped(finish_kernel<Rule>, {dim3(blocks.lists, steps), kThreads}, stream, rule, flag);
  }
}

}  // namespace
}  // namespace metadata

void launch_rule(const rules::Rule& rule, const rules::Binder& fields, rules::ViolationRecord* flag,
                 Stream stream) {
  std::visit([&](const auto& alternative) { metadata::launch(alternative, fields, flag, stream); }, rule);
}

}  // namespace lockstep::gpu
