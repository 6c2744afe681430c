// Attention in float64, over plain lists of keys. It shares no mask rule and no rounding with the rest.
#pragma once

#include <span>
#include <vector>

#include "metadata/attention/args.h"

namespace lockstep::reference {

struct OracleQuery {
  int sequence = 0;            ///< Selects the descales.
  int token = 0;               ///< Among all the call's queries.
  int position = 0;            ///< Sets the xai temperature.
  std::vector<int64_t> slots;  ///< The keys that the query sees, as page * page size + offset.
};

struct OracleResult {
  Tensor out;  ///< float64 [queries, heads, dv].
  Tensor lse;  ///< float64 [queries, heads].
};

/// Takes the operands, scale, cap, temperature, sinks and descales from `args`, and none of its metadata.
OracleResult oracle_attention(const AttentionArgs& args, std::span<const OracleQuery> queries);

/// The lists that the metadata and masks of `args` give, one for each query in order.
std::vector<OracleQuery> listed_queries(const AttentionArgs& args);

/// rms(actual - expected) / rms(expected), for a host tensor of any floating type against a float64 one.
/// The divisor is at least `least_rms`.
double relative_rms_error(const Tensor& actual, const Tensor& expected, double least_rms = 0);

}  // namespace lockstep::reference
