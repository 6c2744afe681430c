// The result is attention: each element lies within a worst-case bound of the float64 oracle's.
#include <cmath>

#include "property_tests/attention/draw/draw.h"
#include "property_tests/attention/execute.h"
#include "property_tests/property.h"
#include "tools/io/attention/case.h"
#include "tools/io/attention/rows.h"

namespace lockstep::props {
namespace {

/// The most that rounding can move a logit, apart from a share of the LSE itself.
double logit_error(const AttentionProblem& p, const Layer& layer, const reference::OracleQuery& query,
                   int kv_head) {
  // The matrix step aligns a subnormal as if it were the smallest normal number.
  const double floor = std::ldexp(1.0, format_of(p.compute_type).min_exponent);
  const auto largest = [&](DType type, Style style) {
    return std::max<double>(largest_value(type, style), floor);
  };
  const double dot =
      largest(layer.query_type, layer.q_style) * (p.k.width * largest(layer.cache_type, layer.k_style) +
                                                  p.qv.width * largest(layer.cache_type, layer.v_style));
  const double scale =
      std::abs(p.scale) * p.q_descale.at(query.sequence, kv_head) * p.k_descale.at(query.sequence, kv_head);
  const double temperature =
      p.temperature_len > 0
          ? std::max(1.0, std::log2(std::max(query.position, 1)) / std::log2(p.temperature_len))
          : 1;
  return temperature * (0x1p-20 * dot * scale + 0x1p-18 * p.softcap);
}

struct Bounds {
  double out, lse;
};

Bounds bounds_of(const AttentionProblem& p, const Layer& layer, const reference::OracleQuery& query, int head,
                 double lse) {
  const Format format = format_of(p.compute_type);
  const double logit = logit_error(p, layer, query, head / p.group) +
                       0x1p-20 * (std::isfinite(lse) ? std::abs(lse) : 0) + 0x1p-17;
  const double tiniest = std::ldexp(1.0, std::max(format.min_exponent - format.fraction_bits, -124));
  // Each weight is rounded once, and so is the output.
  const double rounding =
      std::ldexp(1.0, -format.fraction_bits) + tiniest * static_cast<double>(query.slots.size());
  const double value =
      largest_value(layer.cache_type, layer.v_style) * p.v_descale.at(query.sequence, head / p.group);
  return {query.slots.empty() ? 0 : value * (rounding + std::min(std::expm1(2 * logit), 2.0)) + tiniest,
          logit};
}

bool within(double actual, double exact, double bound) {
  return actual == exact || std::abs(actual - exact) <= bound;
}

void close_to_oracle(Trial& trial) {
  const Call call =
      make_call(draw_scenario(trial, {attention_variants().begin(), attention_variants().end()}, 8'000'000));
  trial.note(to_string(call.scenario));
  if (trial.device() == Device::cpu) {
    for (const std::string& variant : call.scenario.variants) trial.tag(variant);
  }
  const AttentionResult result = execute(call, trial.device()).result;
  save_on_failure(trial, call, result);
  const std::vector<reference::OracleQuery> queries = oracle_queries(call);
  const reference::OracleResult exact = reference::oracle_attention(call.args, queries);
  const AttentionProblem p = describe(call.args);
  const io::ResultRows rows(result);
  for (const reference::OracleQuery& query : queries) {
    for (int head = 0; head < p.heads; ++head) {
      const int64_t row = int64_t{query.token} * p.heads + head;
      const double lse = exact.lse.as<double>()[row];
      const Bounds bounds = bounds_of(p, call.scenario.layer, query, head, lse);
      const auto fail = [&](const std::string& what, double actual, double wanted, double bound) {
        expect(false,
               "{}, head {}: {} is {:.9g}; over its {} keys the oracle gives {:.9g}, and the bound is {:.3g}",
               io::name_token(p, query.token), head, what, actual, query.slots.size(), wanted, bound);
      };
      if (rows.lse && !within(rows.lse_at(row), lse, bounds.lse))
        fail("lse", rows.lse_at(row), lse, bounds.lse);
      for (int d = 0; d < p.v.width; ++d) {
        const double wanted = exact.out.as<double>()[row * p.v.width + d];
        if (!within(rows.out_at(row, d), wanted, bounds.out))
          fail(fmt::format("column {}", d), rows.out_at(row, d), wanted, bounds.out);
      }
    }
  }
}

const Registered<Property> entry{
    {.name = "attention/oracle",
     .claim = "The result is close to float64 attention over the keys that each query should see",
     .body = close_to_oracle,
     .variants = attention_variants(),
     .can_combine = can_combine}};

}  // namespace
}  // namespace lockstep::props
