#include "property_tests/harness/shrink.h"

#include <rapidcheck/shrink/Shrink.h>

#include <array>
#include <numeric>

namespace lockstep::props {
namespace {

constexpr int kMaxOffers = 2000;

/// The number of choices, their sum, and last the sum of the seeds.
std::array<int64_t, 3> size_of(const Choices& choices) {
  std::array<int64_t, 3> size{};
  for (const auto& [name, values] : choices) {
    size[0] += std::ssize(values);
    size[name.ends_with(kSeedSuffix) ? 2 : 1] += std::accumulate(values.begin(), values.end(), int64_t{0});
  }
  return size;
}

class Shrinker {
 public:
  Shrinker(Choices failing, const std::function<std::optional<Choices>(const Choices&)>& improves)
      : best_(std::move(failing)), improves_(improves) {}

  void run() {
    for (bool changed = true; changed && offers_ < kMaxOffers;) {
      const Choices before = best_;
      // Single choices set the counts of the others, so they go first.
      for (const bool single : {true, false}) {
        for (const auto& [name, values] : Choices(best_)) {
          if ((values.size() == 1) == single) lower(name);
        }
      }
      changed = best_ != before || drop_a_first_item() || clear_with_other_seeds();
    }
  }

 private:
  bool offer(const Choices& candidate) {
    if (candidate == best_ || ++offers_ > kMaxOffers) return false;
    std::optional<Choices> accepted = improves_(candidate);
    if (accepted) best_ = std::move(*accepted);
    return accepted.has_value();
  }

  void lower(const std::string& name) {
    Choices cleared = best_;
    if (cleared.erase(name) == 0) return;
    const bool is_seed = name.ends_with(kSeedSuffix);
    if (is_seed || best_[name].size() > 1) {
      if (offer(cleared) || is_seed) return;
    }
    for (size_t i = 0; best_.contains(name) && i < best_[name].size() && offers_ < kMaxOffers;) {
      if (!lower_once(name, i)) ++i;
    }
  }

  bool lower_once(const std::string& name, size_t i) {
    Choices candidate = best_;
    rc::Seq<int> lower_values = rc::shrink::towards(candidate[name][i], 0);
    while (const rc::Maybe<int> value = lower_values.next()) {
      candidate[name][i] = *value;
      if (offer(candidate)) return true;
    }
    return false;
  }

  /// Lowering a count drops a list's last items. This drops the first one instead.
  bool drop_a_first_item() {
    std::set<size_t> lengths;
    for (const auto& [name, values] : best_) lengths.insert(values.size());
    lengths.erase(1);
    for (const size_t length : lengths) {
      Choices rest = best_;
      for (auto& [name, values] : rest) {
        if (values.size() == length) values.erase(values.begin());
      }
      for (const auto& [name, values] : Choices(best_)) {
        if (values.size() != 1 || values[0] == 0 || static_cast<size_t>(values[0]) > length) continue;
        Choices candidate = rest;
        --candidate[name][0];
        if (offer(candidate)) return true;
      }
    }
    return false;
  }

  /// A fault that shows in few values may need other data to show in a smaller case.
  bool clear_with_other_seeds() {
    constexpr int kSeeds = 8;
    for (const auto& [name, values] : Choices(best_)) {
      if (name.ends_with(kSeedSuffix) || std::ranges::count(values, 0) == std::ssize(values)) continue;
      Choices candidate = best_;
      candidate.erase(name);
      for (int seed = 1; seed <= kSeeds; ++seed) {
        for (auto& [other, seeds] : candidate) {
          if (other.ends_with(kSeedSuffix)) std::ranges::fill(seeds, seed);
        }
        if (offer(candidate)) return true;
      }
    }
    return false;
  }

  Choices best_;
  const std::function<std::optional<Choices>(const Choices&)>& improves_;
  int offers_ = 0;
};

}  // namespace

bool simpler(const Choices& a, const Choices& b) { return size_of(a) < size_of(b); }

void shrink(Choices failing, const std::function<std::optional<Choices>(const Choices&)>& improves) {
  Shrinker(std::move(failing), improves).run();
}

}  // namespace lockstep::props
