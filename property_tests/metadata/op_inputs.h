// Valid inputs for every transform, for properties and benchmarks.
#pragma once

#include "property_tests/metadata/batches.h"

namespace lockstep::props::serving {

/// Whether the op takes a whole forward batch, in any mode.
bool takes_batch(std::string_view op);

/// For the other ops. `requests` leave room for drafts, and have no encoder.
Fields op_inputs(std::string_view op, const Model& model, const std::vector<RequestPlan>& requests, Rng& rng);

/// Likewise, for `count` random requests.
Fields draw_op_inputs(Trial& trial, std::string_view op, Model model, int count);

}  // namespace lockstep::props::serving
