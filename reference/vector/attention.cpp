// Shares tiles, or the segments of a few long tiles, among OpenMP's threads.
#include "reference/attention.h"

#include <omp.h>

#include <algorithm>
#include <deque>
#include <map>
#include <mutex>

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

/// A task whose segments are computed by any threads in any order, and folded in rising order.
class SharedTask {
 public:
  explicit SharedTask(const Task& task) : task_(task), next_(task.segments.begin) {}

  /// A segment that is early is left for the thread that brings its turn, so no thread waits for another's.
  void run(const AttentionProblem& p, int number, TileWorker& worker) {
    worker.begin(task_.tile);
    const TileState& segment = worker.segment(number);
    const std::lock_guard lock(mutex_);
    if (number != next_) {
      early_.emplace(number, segment);
      return;
    }
    if (number == task_.segments.begin) total_.clear(p, task_.tile);
    total_.fold(segment);
    while (const auto early = early_.extract(++next_)) total_.fold(early.mapped());
    if (next_ == task_.segments.end) total_.store(p, task_.tile);
  }

 private:
  const Task& task_;
  std::mutex mutex_;
  int next_;
  TileState total_;
  std::map<int, TileState> early_;
};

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
  constexpr int64_t kWorthThreads = 4096;
  constexpr int64_t kPiecesPerThread = 16;

  std::deque<SharedTask> shared;
  std::vector<std::pair<SharedTask*, int>> segments;
  std::vector<const Task*> whole;
  for (const Task& task : tasks) {
    if (threads == 1 || task.segments.size() <= 1 || task.cost <= cost / (threads * kPiecesPerThread)) {
      whole.push_back(&task);
      continue;
    }
    shared.emplace_back(task);
    for (int number = task.segments.begin; number < task.segments.end; ++number)
      segments.emplace_back(&shared.back(), number);
  }

#pragma omp parallel if (cost > kWorthThreads)
  {
    const DefaultFloatEnvironment environment;
    TileWorker worker(p);
    TileState total;
#pragma omp for schedule(monotonic : dynamic) nowait
    for (const auto& segment : segments) segment.first->run(p, segment.second, worker);
#pragma omp for schedule(dynamic) nowait
    for (const Task* task : whole) run_alone(p, *task, worker, total);
  }
}

}  // namespace lockstep::reference
