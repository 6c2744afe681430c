// Bulk random data from a seed. It uses integer steps only, so it is the same with any standard library.
#pragma once

#include <cstdint>
#include <utility>
#include <vector>

#include "metadata/tensor.h"

namespace lockstep::props {

/// SplitMix64.
class Rng {
 public:
  explicit Rng(uint64_t seed) : state_(seed) {}

  uint64_t next() {
    uint64_t z = state_ += 0x9e3779b97f4a7c15;
    z = (z ^ (z >> 30)) * 0xbf58476d1ce4e5b9;
    z = (z ^ (z >> 27)) * 0x94d049bb133111eb;
    return z ^ (z >> 31);
  }

  /// In [0, count).
  int64_t below(int64_t count) { return static_cast<int64_t>((next() >> 1) % count); }
  /// In [low, high].
  int64_t between(int64_t low, int64_t high) { return low + below(high - low + 1); }

  /// Bell-shaped, with mean 0 and deviation 1: a sum of four uniform values.
  float normal() {
    const uint64_t bits = next();
    const uint64_t sum = (bits & 0xffff) + (bits >> 16 & 0xffff) + (bits >> 32 & 0xffff) + (bits >> 48);
    return static_cast<float>(static_cast<int>(sum) - 2 * 0xffff) * (1 / 37837.2F);
  }

  template <class T>
  void shuffle(std::vector<T>& values) {
    for (int64_t i = std::ssize(values); i > 1; --i) std::swap(values[i - 1], values[below(i)]);
  }

 private:
  uint64_t state_;
};

/// A host tensor of fp32, bf16, fp16 or e4m3 that holds `deviation * rng.normal()`.
Tensor normal_tensor(Rng& rng, DType dtype, const Extents& shape, float deviation = 1);

}  // namespace lockstep::props
