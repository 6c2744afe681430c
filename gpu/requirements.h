// What the kernels need of a machine, and the words for what it lacks. This header needs no CUDA toolkit.
#pragma once

#include <fmt/core.h>

#include <string>

namespace lockstep::gpu {

/// Starts the reason where there is no GPU at all, as opposed to one that will not do.
inline constexpr const char* kNoDevice = "no CUDA device";

/// What the CUDA runtime says of the current device. Versions are 1000 * major + 10 * minor.
struct Findings {
  int driver = 0;  ///< The latest CUDA version that it supports, or 0 if there is none.
  int runtime = 0;
  std::string error;  ///< Empty if there is a device.
  std::string name;
  int major = 0, minor = 0;
};

/// Empty if the kernels can run.
inline std::string why_unusable(const Findings& found) {
  if (found.driver == 0) return fmt::format("{}: no NVIDIA driver is installed", kNoDevice);
  if (!found.error.empty() && found.driver / 1000 < found.runtime / 1000) {
    return fmt::format(
        "the NVIDIA driver supports CUDA {}.{}, but this build needs CUDA {}: update the driver",
        found.driver / 1000, found.driver % 1000 / 10, found.runtime / 1000);
  }
  if (!found.error.empty()) return fmt::format("{}: {}", kNoDevice, found.error);
  if (found.major == 9 && found.minor == 0) return "";
  return fmt::format("{} has compute capability {}.{}, but the kernels need a Hopper GPU (9.0: H100 or H200)",
                     found.name, found.major, found.minor);
}

}  // namespace lockstep::gpu
