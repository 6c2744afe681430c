#include "gpu/metadata/launch.h"
#include "gpu/metadata/shortcut.cuh"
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

template <class Rule>
__device__ __forceinline__ bool try_writing(const Rule& rule, rules::ViolationRecord* flag,
                                            unsigned list_blocks) {
  Team team(flag, list_blocks);
  if constexpr (Batched<Rule>) rule.batch.prefetch(team);
  if constexpr (requires { rule.prefetch(team); }) rule.prefetch(team);
  const auto sizes = team.measure_quietly(rule);
  if (team.failed()) return false;
  rule.write(team, sizes);
  return true;
}

/// With kPlain the compiler drops what a plain batch never runs. These kernels last a few microseconds, and
/// much of that goes to the instructions before the first store.
template <class Rule, bool kPlain>
__device__ __forceinline__ void run(const Rule& given, rules::ViolationRecord* flag, unsigned list_blocks) {
  std::conditional_t<kPlain, Rule, const Rule&> rule = given;
  if constexpr (kPlain) rule.batch.assume_plain();
  if (!try_writing(rule, flag, list_blocks)) reject(given, flag, list_blocks);
}

template <class Rule, bool kPlain>
__global__ void __launch_bounds__(kThreads, 1)
    write_kernel(const __grid_constant__ Rule rule, rules::ViolationRecord* flag, unsigned list_blocks) {
  ptx::wait_for_previous_kernel();
  run<Rule, kPlain>(rule, flag, list_blocks);
}

__device__ __noinline__ void run_without_shortcut(const rules::FlashMain& rule, rules::ViolationRecord* flag,
                                                  unsigned list_blocks) {
  run<rules::FlashMain, false>(rule, flag, list_blocks);
}

__global__ void __launch_bounds__(kThreads, 1)
    shortcut_kernel(const __grid_constant__ Shortcut shortcut, rules::ViolationRecord* flag,
                    unsigned list_blocks, const __grid_constant__ rules::FlashMain rule) {
  ptx::wait_for_previous_kernel();
  if (!ShortcutGrid(shortcut, rule, flag, list_blocks).run()) run_without_shortcut(rule, flag, list_blocks);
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
  unsigned lists, rows, steps;

  [[nodiscard]] LaunchShape all() const { return {dim3(lists + rows, steps), kThreads}; }
};

/// A few tiles for each block, so that a small batch's jobs run side by side, and at most one wave of blocks.
Blocks blocks_for(const rules::Binder& fields) {
  constexpr int kTilesPerBlock = 4;
  const int wave = device_info().multiprocessors / fields.steps();
  const int lists = std::clamp(wave / 16, 1, 4);
  const int64_t tiles = fields.output_rows() + fields.output_entries() / kTileWidth;
  const int64_t rows = std::min<int64_t>(tiles / kTilesPerBlock + 1, std::max(wave - lists, 1));
  return {static_cast<unsigned>(lists), static_cast<unsigned>(rows), static_cast<unsigned>(fields.steps())};
}

template <class Rule>
void launch_plain(const Rule& rule, Blocks blocks, rules::ViolationRecord* flag, Stream stream) {
  launch_overlapped(write_kernel<Rule, true>, blocks.all(), stream, rule, flag, blocks.lists);
}

void launch_plain(const rules::FlashMetadata& rule, Blocks blocks, rules::ViolationRecord* flag,
                  Stream stream) {
  const std::optional<Shortcut> shortcut = rule.batch.size() <= kThreads ? Shortcut::of(rule) : std::nullopt;
  if (!shortcut) return launch_plain<rules::FlashMain>(rule, blocks, flag, stream);
  launch_overlapped(shortcut_kernel, blocks.all(), stream, *shortcut, flag, blocks.lists, rule);
}

template <class Rule>
void launch(const Rule& rule, Blocks blocks, rules::ViolationRecord* flag, Stream stream) {
  if constexpr (Batched<Rule>) {
    if (rule.batch.is_plain()) return launch_plain(rule, blocks, flag, stream);
  }
  launch_overlapped(write_kernel<Rule, false>, blocks.all(), stream, rule, flag, blocks.lists);
  if constexpr (rules::Finishing<Rule>) {
    if (!rule.needs_finish()) return;
    launch_overlapped(finish_kernel<Rule>, {dim3(blocks.lists, blocks.steps), kThreads}, stream, rule, flag);
  }
}

}  // namespace
}  // namespace metadata

void launch_rule(const rules::Rule& rule, const rules::Binder& fields, rules::ViolationRecord* flag,
                 Stream stream) {
  const metadata::Blocks blocks = metadata::blocks_for(fields);
  std::visit([&](const auto& alternative) { metadata::launch(alternative, blocks, flag, stream); }, rule);
}

}  // namespace lockstep::gpu
