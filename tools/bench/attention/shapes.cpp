// Suites that list workloads with their rates: variants, head sizes, odd shapes, scaling and the CPU.
#include "tools/bench/attention/workload.h"
#include "tools/bench/suite.h"

namespace lockstep::bench {
namespace {

constexpr int k = 1024;

io::Table rates(const std::string& title, const std::vector<Workload>& works, Device device) {
  io::Table table{title, {"work", "us", "floor us", "GB/s", "TFLOP/s"}};
  for (const Workload& work : works) {
    const double time = microseconds(work, device);
    const Demand demand = demand_of(work);
    table.rows.push_back({work.name, time,
                          device == Device::cuda ? io::Cell{demand.floor_microseconds()} : io::Cell{},
                          demand.bytes / time / 1e3, demand.operations / time / 1e6});
  }
  return table;
}

std::vector<Workload> variants_of(const Requests& requests) {
  const auto named = [&](const char* name) { return Workload{name, {requests}}; };
  return {named("plain"),
          named("sinks").with(&Workload::sinks, true),
          named("fp16").with(&Workload::type, DType::f16),
          named("window 4096").with(&Workload::window, 4095),
          named("local 4096").with(&Workload::chunk, 4096),
          named("soft cap 50").with(&Workload::softcap, 50),
          named("soft cap 2").with(&Workload::softcap, 2),
          named("fp8 cache").with(&Workload::fp8_cache, true),
          named("fp8 cache, fp16").with(&Workload::fp8_cache, true).with(&Workload::type, DType::f16)};
}

std::vector<io::Table> time_variants(Device device) {
  const auto small_window = [](const char* name, int keys) {
    return Workload{name, {{8, 1, keys}}}.with(&Workload::window, 127);
  };
  const Workload many{"128x2k", {{128, 1, 2 * k}}};
  return {rates("variants, prefill 2x8192", variants_of({2, 8 * k, 8 * k}), device),
          rates("variants, decode 32x8k", variants_of({32, 1, 8 * k}), device),
          rates("variants, same keys",
                {{"plain 4x4096", {{4, 4 * k, 4 * k}}},
                 {"plain decode 32x4k", {{32, 1, 4 * k}}},
                 many,
                 many.with(&Workload::fp8_cache, true).with(&Workload::name, "128x2k fp8"),
                 small_window("window 128, decode 8x1k", k),
                 small_window("window 128, decode 8x128k", 128 * k)},
                device)};
}

std::vector<io::Table> time_head_sizes(Device device) {
  std::vector<Workload> works;
  for (const auto& [key_width, value_width] : {std::pair{64, 64}, {96, 96}, {192, 128}, {256, 256}}) {
    const std::string size = fmt::format("{}/{} ", key_width, value_width);
    works.push_back({size + "prefill 8x2048", {{8, 2 * k, 2 * k}}, 32, 8, key_width, value_width});
    works.push_back({size + "prefill 2x8192", {{2, 8 * k, 8 * k}}, 32, 8, key_width, value_width});
    works.push_back({size + "decode 64x4k", {{64, 1, 4 * k}}, 32, 8, key_width, value_width});
  }
  return {rates("head sizes", works, device)};
}

std::vector<io::Table> time_odd_shapes(Device device) {
  const Workload odd_decode{"decode 17x4001", {{17, 1, 4001}}};
  const Workload odd_prefill{"prefill 3x3001", {{3, 3001, 3001}}};
  const auto paged = [](const Workload& work, int page_size) {
    return work.with(&Workload::page_size, page_size)
        .with(&Workload::name, fmt::format("{}, page {}", work.name, page_size));
  };
  return {rates("odd shapes",
                {{"decode 1x100", {{1, 1, 100}}},
                 {"decode 1x1500", {{1, 1, 1500}}},
                 {"decode 3x777", {{3, 1, 777}}},
                 odd_decode,
                 paged(odd_decode, 16),
                 {"decode 24x3000 32q/32kv", {{24, 1, 3000}}, 32, 32},
                 {"decode 24x3000 40q/8kv", {{24, 1, 3000}}, 40, 8},
                 {"decode 24x3000 64q/4kv", {{24, 1, 3000}}, 64, 4},
                 {"prefill 1x300", {{1, 300, 300}}},
                 {"prefill 1x1024", {{1, k, k}}},
                 {"prefill 64x200", {{64, 200, 200}}},
                 odd_prefill,
                 paged(odd_prefill, 16),
                 {"prefill 3x3001 32q/32kv", odd_prefill.requests, 32, 32},
                 {"prefill 3x3001 40q/8kv", odd_prefill.requests, 40, 8},
                 {"prefill 3x3001 64q/4kv", odd_prefill.requests, 64, 4},
                 {"100 on 20000", {{1, 100, 20100}}},
                 {"mixed 1500 + decode 48x2500", {{1, 1500, 1500}, {48, 1, 2500}}},
                 mla("MLA verify 4, 16x5000 16h", {16, 4, 5000}, 16),
                 mla("MLA prefill 1x2048 16h", {1, 2 * k, 2 * k}, 16)},
                device)};
}

std::vector<io::Table> time_scaling(Device device) {
  return {rates("scaling",
                {{"decode 1x256k", {{1, 1, 256 * k}}},
                 {"decode 1x1024k", {{1, 1, k * k}}},
                 mla("MLA 1x256k 128h", {1, 1, 256 * k}, 128),
                 mla("MLA 1x1024k 128h", {1, 1, k * k}, 128),
                 mla("MLA 8x128k 128h", {8, 1, 128 * k}, 128),
                 {"decode 1024x256", {{k, 1, 256}}},
                 {"decode 4096x256", {{4 * k, 1, 256}}}},
                device)};
}

std::vector<io::Table> time_reference(Device /*device*/) {
  return {rates("reference, on the CPU",
                {{"prefill 1x2048", {{1, 2 * k, 2 * k}}},
                 {"decode 8x4k", {{8, 1, 4 * k}}},
                 {"decode 1x32k 8q/1kv", {{1, 1, 32 * k}}, 8, 1}},
                Device::cpu)};
}

const Registered<Suite> variants{
    {"variants", "Each variant beside the plain kernel", Needs::gpu, time_variants}};
const Registered<Suite> head_sizes{{"heads", "Other head sizes", Needs::gpu, time_head_sizes}};
const Registered<Suite> odd_shapes{
    {"odd", "Odd lengths, GQA ratios, mixed and tiny batches", Needs::gpu, time_odd_shapes}};
const Registered<Suite> scaling{
    {"scaling", "Up to a million keys and 4,096 requests", Needs::gpu, time_scaling}};
const Registered<Suite> reference{{"reference", "The CPU reference", Needs::any_device, time_reference}};

}  // namespace
}  // namespace lockstep::bench
