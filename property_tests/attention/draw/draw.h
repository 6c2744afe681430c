// Generators of valid scenarios. Each first draws its variants, and then the numbers that they call for.
#pragma once

#include "property_tests/attention/scenario/scenario.h"
#include "property_tests/attention/variants.h"
#include "property_tests/trial.h"
#include "reference/arithmetic.h"

namespace lockstep::props {

/// `work` is about the most multiply-adds that the scenario should take.
Scenario draw_scenario(Trial& trial, const Variants& allowed, int64_t work);

/// One allowed variant of each group, and some of the other allowed ones.
Variants draw_variants(Trial& trial, const Variants& allowed);

int draw_page_size(Trial& trial, bool odd);
Layout draw_layout(Trial& trial, const Variants& variants);
Schedule draw_schedule(Trial& trial, const Variants& variants);

/// For a scenario that has everything else.
std::vector<Request> draw_requests(Trial& trial, Scenario& scenario, int64_t work);

HeadShape shape_of(const Layer& layer);

/// In [0, most], and often within 2 of a multiple of one of `edges`.
int draw_near_edges(Trial& trial, const std::string& name, int most, const std::vector<int>& edges);

}  // namespace lockstep::props
