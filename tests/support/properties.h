// Properties as Catch2 test cases.
#pragma once

namespace lockstep::test {

/// Adds a test case for each registered property on each device that it can run on.
void register_properties();

}  // namespace lockstep::test
