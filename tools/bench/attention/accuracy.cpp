// The error of a causal prefill against float64.
#include "reference/oracle.h"
#include "tools/bench/attention/workload.h"
#include "tools/bench/suite.h"

namespace lockstep::bench {
namespace {

std::vector<io::Table> measure_error(Device device) {
  const Workload work{"prefill 1x4096", {{1, 4096, 4096}}};
  const AttentionArgs args = arguments_of(work, Device::cpu)[0];
  const reference::OracleResult exact = reference::oracle_attention(args, reference::listed_queries(args));
  const double error = reference::relative_rms_error(attend_on(device, args).out, exact.out);
  return {{"accuracy", {"work", "relative RMS error"}, {{work.name, error}}}};
}

const Registered<Suite> entry{
    {"accuracy", "The error of a causal prefill against float64", Needs::any_device, measure_error}};

}  // namespace
}  // namespace lockstep::bench
