// Shares tiles, or the segments of a few long tiles, among OpenMP's threads.
#include "reference/attention.h"

#include <omp.h>

#include <algorithm>

#include "metadata/float_environment.h"
#include "reference/vector/tile.h"

namespace lockstep::reference {
namespace {

/// Enough rows to hide the cost of unpacking a block's keys.
constexpr int kTileRows = 128;

struct Task {
  Tile tile;
  Range segments;
  int64_t cost = 0;  ///< Rows x keys, counting the unpacking as four rows.
};

/// The costliest first.
std::vector<Task> list_tasks(const AttentionProblem& p, int tile_rows) {
  const Grid grid = grid_of(p);
  std::vector<Task> tasks;
  for (int b = 0; b < p.batch; ++b) {
    const Sequence s = sequence_of(p, b);
    const int rows = s.queries * p.group;
    for (int kv_head = 0; kv_head < p.kv_heads; ++kv_head) {
      for (int first = 0; first < rows; first += tile_rows) {
        const Tile tile{s, kv_head, {first, std::min(rows, first + tile_rows)}};
        const Range keys = tile.keys(p);
        tasks.push_back({tile, grid.segments_of(keys), int64_t{tile.rows.size() + 4} * (keys.size() + 1)});
      }
    }
  }
  std::stable_sort(tasks.begin(), tasks.end(), [](const Task& a, const Task& b) { return a.cost > b.cost; });
  return tasks;
}

/// Called by every thread. The segments are computed in any order and folded in rising order.
void run_together(const AttentionProblem& p, const Task& task, TileWorker& worker, TileState& total) {
  worker.begin(task.tile);
#pragma omp single
  total.clear(p, task.tile);
#pragma omp for ordered schedule(dynamic)
  for (int number = task.segments.begin; number < task.segments.end; ++number) {
    const TileState& segment = worker.segment(number);
#pragma omp ordered
    total.fold(segment);
  }
#pragma omp single
  total.store(p, task.tile);
}

void run_alone(const AttentionProblem& p, const Task& task, TileWorker& worker, TileState& total) {
  worker.begin(task.tile);
  total.clear(p, task.tile);
  for (int number = task.segments.begin; number < task.segments.end; ++number)
    total.fold(worker.segment(number));
  total.store(p, task.tile);
}

}  // namespace

void attend_vector(const AttentionProblem& p) {
  const int threads = omp_in_parallel() != 0 ? 1 : omp_get_max_threads();
  const int64_t rows_per_thread = int64_t{p.tokens} * p.heads / threads;
  const std::vector<Task> tasks =
      list_tasks(p, static_cast<int>(std::clamp<int64_t>(rows_per_thread / 2, 32, kTileRows)));
  int64_t cost = 0;
  for (const Task& task : tasks) cost += task.cost;
  // A task is shared if it would keep one thread busy for long, and has segments enough for many.
  const auto is_shared = [&](const Task& task) {
    return threads > 1 && task.cost * threads * 4 > cost && task.segments.size() * task.cost > cost;
  };
  constexpr int64_t kWorthThreads = 4096;

  TileState shared_total;
#pragma omp parallel if (cost > kWorthThreads)
  {
    const DefaultFloatEnvironment environment;
    TileWorker worker(p);
    TileState total;
    for (const Task& task : tasks) {
      if (is_shared(task)) run_together(p, task, worker, shared_total);
    }
#pragma omp for schedule(dynamic) nowait
    for (const Task& task : tasks) {
      if (!is_shared(task)) run_alone(p, task, worker, total);
    }
  }
}

}  // namespace lockstep::reference
