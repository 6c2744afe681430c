// The entry point of a fuzzer. Any end but a return or an InputError is a fault.
#pragma once

#include <cstdint>
#include <string_view>

#include "metadata/error.h"

namespace lockstep::fuzz {

/// Each fuzzer defines this.
void read(std::string_view bytes);

}  // namespace lockstep::fuzz

// NOLINTNEXTLINE(misc-definitions-in-headers): each program is one file.
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  try {
    lockstep::fuzz::read({reinterpret_cast<const char*>(data), size});
  } catch (const lockstep::InputError&) {  // NOLINT(bugprone-empty-catch): a refusal is the right answer.
  }
  return 0;
}
