// Where a scenario's keys lie in the cache.
#pragma once

#include "property_tests/attention/scenario/scenario.h"

namespace lockstep::props {

struct PlacedRequest {
  /// The slot of each column of its list: left padding, listed keys, then slack.
  std::vector<int64_t> columns;
  int leftpad = 0;
  int dropped = 0;  ///< Its first keys, which are not listed.
  int listed = 0;
  std::vector<int64_t> nodes;  ///< The slots of the keys after the listed ones, on the route by tails.

  [[nodiscard]] int64_t slot_of(int key) const {
    return key - dropped < listed ? columns.at(leftpad + key - dropped) : nodes.at(key - dropped - listed);
  }
};

struct Placement {
  int page_size = 1;
  std::vector<Token> slots;
  std::vector<PlacedRequest> requests;
  int blank_page = 0;  ///< Holds no token.
};

Placement place(const Scenario& scenario);

}  // namespace lockstep::props
