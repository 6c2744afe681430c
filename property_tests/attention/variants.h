// The named features that a drawn scenario can have. docs/testing.md says what each one means.
#pragma once

#include <set>
#include <string>
#include <vector>

namespace lockstep::props {

using Variants = std::set<std::string>;

/// In the order in which they are drawn.
const std::vector<std::string>& attention_variants();

/// A scenario has exactly one variant of each group, and any of the rest.
const std::vector<std::vector<std::string>>& variant_groups();

/// Whether one scenario can have both.
bool can_combine(const std::string& a, const std::string& b);

/// The listed variants, and the first of each group that the list leaves out. Refuses an unknown name.
Variants complete_variants(const std::vector<std::string>& names);

}  // namespace lockstep::props
