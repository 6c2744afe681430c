// The two kinds of failure that Lockstep throws.
#pragma once

#include <fmt/core.h>

#include <stdexcept>
#include <utility>

namespace lockstep {

/// The caller's input is wrong. The message names the field and its value.
class InputError : public std::invalid_argument {
 public:
  using std::invalid_argument::invalid_argument;
};

/// There is no usable GPU, or a CUDA call failed.
class DeviceError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

template <class... Args>
[[noreturn]] void refuse(fmt::format_string<Args...> message, Args&&... args) {
  throw InputError(fmt::format(message, std::forward<Args>(args)...));
}

/// Throws InputError unless `holds`. The arguments are evaluated either way: keep them cheap.
template <class... Args>
void require(bool holds, fmt::format_string<Args...> message, Args&&... args) {
  if (!holds) refuse(message, std::forward<Args>(args)...);
}

}  // namespace lockstep
