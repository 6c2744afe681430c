// A scenario as the arguments of one call.
#pragma once

#include "metadata/attention/args.h"
#include "property_tests/attention/scenario/placement.h"
#include "reference/oracle.h"

namespace lockstep::props {

struct Call {
  Scenario scenario;
  Placement placement;
  AttentionArgs args;  ///< In host memory.
};

Call make_call(const Scenario& scenario);

/// Sets the index tensors and the mask of a call that has its placement and its q.
void add_metadata(Call& call);

/// What the oracle needs, from the scenario and the placement. It reads no metadata.
std::vector<reference::OracleQuery> oracle_queries(const Call& call);

}  // namespace lockstep::props
