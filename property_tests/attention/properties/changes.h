// Changes to a scenario that must leave every remaining query's bits as they were.
#pragma once

#include "property_tests/attention/scenario/scenario.h"
#include "property_tests/attention/variants.h"
#include "property_tests/trial.h"

namespace lockstep::props {

struct Change {
  std::string name;
  std::string what;  ///< That it varies.
  void (*apply)(Trial& trial, const Variants& allowed, Scenario& scenario);
  Variants left_out;      ///< It does not apply to a scenario with one of these.
  Variants needs_one_of;  ///< If not empty, the function under test must allow one of these.
};

const std::vector<Change>& changes();

}  // namespace lockstep::props
