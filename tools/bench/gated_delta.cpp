// `lockstep bench gated-delta`: both forms, with q and k normalised, from a state and to a state.
#include "backend/gated_delta/gated_delta.h"

#include "backend/device.h"
#include "property_tests/gated_delta/recipe.h"
#include "tools/bench/suite.h"

namespace lockstep::bench {
namespace {

using namespace gated_delta;

struct Row {
  Form form;
  int sequences, tokens;
  int key_heads = 16, heads = 32, dk = 128, dv = 128;
};

const std::vector<Row> kGpuRows{{Form::recurrent, 1, 1},
                                {Form::recurrent, 8, 1},
                                {Form::recurrent, 32, 1},
                                {Form::recurrent, 256, 1},
                                {Form::recurrent, 32, 4},
                                {Form::recurrent, 1, 1024},
                                {Form::chunked, 1, 8192},
                                {Form::chunked, 8, 1024},
                                {Form::chunked, 1, 512},
                                {Form::chunked, 64, 100},
                                {Form::chunked, 1, 8192, 2, 4},
                                {Form::chunked, 4, 1024, 16, 16, 64, 64},
                                {Form::chunked, 4, 1024, 8, 8, 256, 256}};
const std::vector<Row> kCpuRows{{Form::recurrent, 1, 1}, {Form::recurrent, 1, 256}, {Form::chunked, 1, 256}};

double microseconds(Device device, const Args& host, int64_t bytes) {
  std::vector<std::pair<Args, Result>> calls(device == Device::cuda ? copies_for(bytes) : 1);
  for (auto& [args, result] : calls) {
    args = copy_to(device, host);
    result = allocate_result(args);
  }
  if (device == Device::cpu) return host_microseconds([&] { run(calls[0].first, calls[0].second); });
  const Tensor workspace = gpu::zeros(DType::u8, {workspace_bytes(host)});
  const double time = graph_microseconds(static_cast<int>(calls.size()), [&](int copy, gpu::Stream stream) {
    run(calls[copy].first, calls[copy].second, {workspace, stream});
  });
  check_deferred();
  return time;
}

std::vector<io::Table> time_gated_delta(Device device) {
  io::Table table{"gated delta rule",
                  {"form", "sequences x tokens", "heads", "head sizes", "microseconds", "GB/s"}};
  for (const Row& row : device == Device::cuda ? kGpuRows : kCpuRows) {
    const props::DeltaRecipe recipe{.form = row.form,
                                    .key_heads = row.key_heads,
                                    .group = row.heads / row.key_heads,
                                    .dk = row.dk,
                                    .dv = row.dv,
                                    .lengths = std::vector<int>(row.sequences, row.tokens),
                                    .packed = false};
    const Args args = props::make_args(recipe, props::Rng(0));
    // q and k, v and o, and the state on its way in and out.
    const int64_t bytes = 2 * (args.q.bytes() + args.v.bytes() + args.initial_state.bytes());
    const double time = microseconds(device, args, bytes);
    table.rows.push_back({std::string(name_of(row.form)), fmt::format("{} x {}", row.sequences, row.tokens),
                          fmt::format("{}/{}", row.key_heads, row.heads),
                          fmt::format("{}/{}", row.dk, row.dv), time,
                          static_cast<double>(bytes) / time / 1e3});
  }
  return {table};
}

const Registered<Suite> entry{
    {"gated-delta", "The gated delta rule, in both forms", Needs::any_device, time_gated_delta}};

}  // namespace
}  // namespace lockstep::bench
