// Decode and prefill beside FlashAttention-3's recorded figures. docs/performance.md says how those were
// taken.
#include <array>
#include <cmath>

#include "tools/bench/attention/workload.h"
#include "tools/bench/suite.h"

namespace lockstep::bench {
namespace {

constexpr std::array kPageSizes{1, 64};

struct DecodeRow {
  Workload work;
  /// Microseconds at each page size, with num_splits = 1 and with num_splits = 0.
  std::array<std::array<double, 2>, 2> fa3;
};

std::vector<DecodeRow> decode_rows() {
  constexpr int k = 1024;
  return {
      {{"1x8k", {{1, 1, 8 * k}}}, {{{108.5, 23.8}, {105.0, 22.5}}}},
      {{"1x32k", {{1, 1, 32 * k}}}, {{{397.8, 58.0}, {395.5, 57.2}}}},
      {{"1x128k", {{1, 1, 128 * k}}}, {{{1525.9, 193.1}, {1522.5, 192.3}}}},
      {{"4x32k", {{4, 1, 32 * k}}}, {{{395.8, 190.4}, {402.8, 186.8}}}},
      {{"8x8k", {{8, 1, 8 * k}}}, {{{117.5, 100.4}, {108.8, 100.1}}}},
      {{"32x4k", {{32, 1, 4 * k}}}, {{{189.3, 191.6}, {186.1, 188.5}}}},
      {{"128x2k", {{128, 1, 2 * k}}}, {{{376.4, 381.5}, {367.2, 371.2}}}},
      {{"256x1k", {{256, 1, k}}}, {{{390.0, 399.1}, {374.2, 384.4}}}},
      {{"63x512+64k", {{63, 1, 512}, {1, 1, 64 * k}}}, {{{824.3, 150.6}, {804.8, 147.3}}}},
      {{"1x32k 8q/1kv", {{1, 1, 32 * k}}, 8, 1}, {{{413.2, 22.4}, {395.0, 21.5}}}},
      {{"8x8k 8q/1kv", {{8, 1, 8 * k}}, 8, 1}, {{{111.2, 24.3}, {104.9, 23.4}}}},
      {{"verify 8, 1x32k", {{1, 8, 32 * k}}}, {{{397.7, 59.7}, {395.6, 59.5}}}},
      {{"verify 8, 16x8k", {{16, 8, 8 * k}}}, {{{188.2, 190.6}, {184.9, 186.6}}}},
      {mla("MLA 1x32k 16h", {1, 1, 32 * k}, 16), {{{821.2, 33.3}, {809.3, 33.4}}}},
      {mla("MLA 32x4k 16h", {32, 1, 4 * k}, 16), {{{116.0, 68.3}, {112.1, 68.1}}}},
      {mla("MLA 1x32k 128h", {1, 1, 32 * k}, 128), {{{821.8, 48.6}, {772.1, 45.2}}}},
      {mla("MLA 32x4k 128h", {32, 1, 4 * k}, 128), {{{117.0, 92.4}, {111.4, 89.1}}}},
  };
}

/// A memset between the calls keeps each from starting early. Its own time is taken off.
double microseconds_without_overlap(const Workload& work) {
  const Tensor word = gpu::zeros(DType::i32, {1});
  const auto separate = [&](int /*copy*/, gpu::Stream stream) { gpu::fill_bytes(word, 0, stream); };
  const auto call = [&](const AttentionArgs& args, const AttentionResult& result, const Tensor& workspace,
                        gpu::Stream stream) {
    separate(0, stream);
    attend(args, result, workspace, stream);
  };
  return microseconds(work, Device::cuda, call) - graph_microseconds(1, separate);
}

std::vector<io::Table> time_decode(Device device) {
  io::Table table{"decode",
                  {"work", "page", "us", "no overlap us", "floor us", "GB/s", "FA3 splits=1", "FA3 best"}};
  std::array<std::array<double, 2>, 2> log_ratios{};
  for (const auto& [row, fa3] : decode_rows()) {
    for (size_t page = 0; page < kPageSizes.size(); ++page) {
      const Workload work = row.with(&Workload::page_size, kPageSizes[page]);
      const std::array ours{microseconds(work, device), microseconds_without_overlap(work)};
      const std::array theirs{fa3[page][0], std::ranges::min(fa3[page])};
      const Demand demand = demand_of(work);
      table.rows.push_back({work.name, int64_t{work.page_size}, ours[0], ours[1], demand.floor_microseconds(),
                            demand.bytes / ours[0] / 1e3, theirs[0], theirs[1]});
      for (size_t i = 0; i < 4; ++i) log_ratios[i / 2][i % 2] += std::log(theirs[i % 2] / ours[i / 2]);
    }
  }
  io::Table means{"decode, geometric mean", {"calls", "x FA3 splits=1", "x FA3 best"}};
  const auto mean = [&](double sum) { return std::exp(sum / static_cast<double>(table.rows.size())); };
  means.rows = {{"back to back", mean(log_ratios[0][0]), mean(log_ratios[0][1])},
                {"no overlap", mean(log_ratios[1][0]), mean(log_ratios[1][1])}};
  return {table, means};
}

struct PrefillRow {
  Workload work;
  std::array<double, 2> fa3;  ///< TFLOP/s at each page size.
};

std::vector<io::Table> time_prefill(Device device) {
  const std::vector<PrefillRow> rows{
      {{"8x2048", {{8, 2048, 2048}}}, {511, 518}},
      {{"2x8192", {{2, 8192, 8192}}}, {634, 637}},
      {{"1x16384", {{1, 16384, 16384}}}, {584, 575}},
      {{"512 on 32k", {{1, 512, 32768 + 512}}}, {633, 642}},
  };
  io::Table table{"prefill", {"work", "page", "us", "floor us", "TFLOP/s", "FA3 TFLOP/s"}};
  for (const auto& [work, fa3] : rows) {
    for (size_t page = 0; page < kPageSizes.size(); ++page) {
      const double time = microseconds(work.with(&Workload::page_size, kPageSizes[page]), device);
      const Demand demand = demand_of(work);
      table.rows.push_back({work.name, int64_t{kPageSizes[page]}, time, demand.floor_microseconds(),
                            demand.operations / time / 1e6, fa3[page]});
    }
  }
  return {table};
}

const Registered<Suite> decode{{"decode", "Decode, chain verify and MLA", Needs::gpu, time_decode}};
const Registered<Suite> prefill{{"prefill", "Causal prefill", Needs::gpu, time_prefill}};

}  // namespace
}  // namespace lockstep::bench
