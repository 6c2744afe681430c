// The GPU's rules for cutting a batch into work items, run on the host.
#include "metadata/attention/schedule.h"

#include <map>
#include <utility>

#include "metadata/attention/args.h"
#include "reference/arithmetic.h"
#include "tests/support/test.h"

namespace lockstep {
namespace {

/// One causal request with 32 query heads on 8, on 132 workers.
struct Plan {
  AttentionArgs args;
  AttentionProblem p;
  SchedulePolicy policy;
  SequenceWork work;
  Cut cut;

  Plan(int queries, int keys, int pool_slots, int depth = 0) {
    args.q = Tensor::view(nullptr, DType::bf16, {1, queries, 32, 128});
    args.k_cache = args.v_cache = Tensor::view(nullptr, DType::bf16, {1, keys, 8, 128});
    args.causal = true;
    if (depth > 0) {
      args.tail_slots = Tensor::zeros(DType::i32, {queries, depth});
      args.tail_lens = Tensor::of(DType::i32, std::vector(queries, depth));
    }
    p = describe(args);
    policy = {grid_of(p), 128, 132, Divisor(132), pool_slots, 0, 50000};
    work = work_of(p, policy, 0);
    const BatchLoad load = load_of(policy, work.cost, work.tiles * p.kv_heads);
    cut = fit_cut(p, work, wanted_cut(p, policy, load, work), pool_slots);
  }

  /// The parts of every row and KV head hold the row's keys once, in order, and only the first spans
  /// segments.
  [[nodiscard]] bool covers_every_row() const {
    std::map<std::pair<int, int>, std::map<int, Range>> parts;
    int visits = 0;
    for (const Round round : {Round::first_parts, Round::other_parts}) {
      for (int index = 0; index < items_in(round, p, work, cut); ++index) {
        const WorkItem item = item_of(round, p, policy, work, cut, index);
        if (item.part > 0 && policy.grid.segments_of(item.keys).size() > 1) return false;
        for (int row = item.rows.begin; row < item.rows.end; ++row)
          parts[{item.kv_head, row}][item.part] = item.keys;
        visits += item.rows.size();
      }
    }
    for (const auto& [name, ranges] : parts) {
      const Range visible = query_of(p, work.sequence, name.second / p.group).visible;
      int next = visible.begin;
      for (const auto& [part, keys] : ranges) {
        const Range seen = keys.meet(visible);
        if (!seen.empty() && std::exchange(next, seen.end) != seen.begin) return false;
      }
      if (next != visible.end || std::ssize(ranges) != cut.parts) return false;
    }
    return std::ssize(parts) == int64_t{work.rows} * p.kv_heads &&
           visits == work.rows * p.kv_heads * cut.parts;
  }
};

TEST_CASE("work items cover every row's keys exactly once", "[attention]") {
  const int queries = GENERATE(1, 7, 100);
  const int keys = GENERATE(100, 1023, 1024, 9000, 300000);
  const int pool_slots = GENERATE(0, 100, 1 << 20);
  const int depth = GENERATE(0, 5);
  CAPTURE(queries, keys, pool_slots, depth);
  const Plan plan(queries, keys, pool_slots, depth);
  CHECK(plan.covers_every_row());
  CHECK(slots_of(plan.p, plan.work, plan.cut) <= pool_slots);
}

TEST_CASE("one long request fills the GPU, and a long prefill is not split", "[attention]") {
  CHECK(Plan(1, 32768, 1 << 20).cut.parts * 8 >= 132);
  CHECK(Plan(8192, 8192, 1 << 20).cut.parts == 1);
}

TEST_CASE("segments double in size as a history grows", "[attention]") {
  const Grid grid{64, 512, 32};
  for (const auto& [position, size] : {std::pair{0, 512},
                                       {32767, 512},
                                       {32768, 1024},
                                       {65535, 1024},
                                       {65536, 2048},
                                       {(1 << 20) - 1, 16384},
                                       {kMaxPosition, 1 << 24}}) {
    CHECK(grid.segment_at(position).size() == size);
  }
  CHECK(grid.segments_of({0, 1 << 20}).size() == 224);
}

TEST_CASE("segments are numbered without gaps", "[attention]") {
  const Grid grid{64, 512, 32, GENERATE(0, 100, 512, 32769, 100000)};
  int key = 0;
  for (int number = 0; number < 400; ++number) {
    const Range segment = grid.segment_at(key);
    REQUIRE(segment.begin == key);
    REQUIRE(grid.segment_begin(number) == key);
    REQUIRE(grid.segments_of(segment).begin == number);
    REQUIRE(grid.segments_of(segment).size() == 1);
    key = segment.end;
  }
}

TEST_CASE("Divisor divides exactly", "[attention]") {
  for (const int by : {1, 2, 3, 7, 48, 132, 4097, (1 << 30) + 1, INT32_MAX}) {
    for (const int n : {0, 1, by - 1, by, INT32_MAX / by * by - 1, INT32_MAX})
      CHECK(Divisor(by).divide(n) == n / by);
  }
}

}  // namespace
}  // namespace lockstep
