// Finds simpler choices that still fail.
#pragma once

#include <optional>

#include "property_tests/trial.h"

namespace lockstep::props {

/// Fewer choices, or as many with a lower sum. Every step of a shrink goes down in this order.
bool simpler(const Choices& a, const Choices& b);

/// Offers candidates to `improves`, which returns the choices to go on from if it accepts one.
/// It stops when none is accepted, or after a fixed number of offers.
void shrink(Choices failing, const std::function<std::optional<Choices>(const Choices&)>& improves);

}  // namespace lockstep::props
