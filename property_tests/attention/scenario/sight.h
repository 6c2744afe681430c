// Which keys each query of a scenario sees, from the definition of attention. It uses no rule of
// metadata/attention/keys.h, and so can check them.
#pragma once

#include "property_tests/attention/scenario/scenario.h"

namespace lockstep::props {

struct Sight {
  int position = 0;
  std::vector<int> keys;  ///< Indices in Request::keys.
};

Sight sight_of(const Scenario& scenario, const Request& request, int query);

/// The keys from the root of a tree to a query, as indices in Request::keys.
std::vector<int> path_to(const Request& request, int query);

/// A query's row of the custom mask, with an entry for each key.
std::vector<uint8_t> mask_row(const Scenario& scenario, const Request& request, int query);

/// The request's keys, with kUnused for each whose slot must not matter.
std::vector<Token> needed_keys(const Scenario& scenario, const Request& request);

}  // namespace lockstep::props
