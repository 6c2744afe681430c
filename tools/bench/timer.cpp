#include <algorithm>
#include <chrono>
#include <thread>

#include "tools/bench/suite.h"

namespace lockstep::bench {
namespace {

constexpr int kBursts = 9;
constexpr double kBurstMicroseconds = 2000;
constexpr auto kRest = std::chrono::milliseconds(2);  // Keeps the card from lowering its clock.

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return values[values.size() / 2];
}

}  // namespace

double graph_microseconds(int copies, const std::function<void(int, gpu::Stream)>& enqueue) {
  const auto graph_of = [&](int calls) {
    return gpu::Graph([&](gpu::Stream stream) {
      for (int call = 0; call < calls; ++call) enqueue(call % copies, stream);
    });
  };
  const gpu::Graph round = graph_of(copies);
  round.replay();
  const double round_time = gpu::elapsed_microseconds([&] { round.replay(); });
  const int calls = copies * static_cast<int>(std::clamp(kBurstMicroseconds / round_time, 1.0, 200.0));
  const gpu::Graph burst = graph_of(calls);
  burst.replay();
  gpu::synchronize();
  std::vector<double> times;
  for (int i = 0; i < kBursts; ++i) {
    std::this_thread::sleep_for(kRest);
    round.replay();  // The timed burst is enqueued behind this, which hides its launch.
    times.push_back(gpu::elapsed_microseconds([&] { burst.replay(); }) / calls);
  }
  return median(times);
}

int copies_for(int64_t bytes) {
  return static_cast<int>(std::min<int64_t>(ceil_div<int64_t>(256 << 20, std::max<int64_t>(bytes, 1)), 64));
}

double host_microseconds(const std::function<void()>& work) {
  using Clock = std::chrono::steady_clock;
  const auto deadline = Clock::now() + std::chrono::milliseconds(300);
  std::vector<double> times;
  while (times.size() < 3 || Clock::now() < deadline) {
    const auto start = Clock::now();
    work();
    times.push_back(std::chrono::duration<double, std::micro>(Clock::now() - start).count());
  }
  return median(times);
}

}  // namespace lockstep::bench
