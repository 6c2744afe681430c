// One run of a property: the source of its random choices, and the record of what it drew.
#pragma once

#include <functional>
#include <initializer_list>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <string_view>

#include "property_tests/random.h"

namespace rc {
class Random;
}

namespace lockstep::props {

/// For each name, what was drawn under it, in order. A choice counts up from the simplest option, 0.
using Choices = std::map<std::string, std::vector<int>, std::less<>>;

/// Ends the name of a choice that only seeds bulk data.
inline constexpr const char* kSeedSuffix = " seed";

/// A failure shrinks by running the property again on fewer and lower choices, so that a shrunk case is as
/// valid as a drawn one. Choices are kept by name: a change to one does not disturb those with other names.
class Trial {
 public:
  /// Draws from rapidcheck's generators.
  Trial(Device device, const rc::Random& random);
  /// Repeats `script`, and takes the simplest option wherever that ends.
  Trial(Device device, Choices script);

  /// The device under test.
  [[nodiscard]] Device device() const { return device_; }

  /// In [low, high]. It shrinks towards `low`.
  int between(std::string_view name, int low, int high);
  /// True once in `count` times. It shrinks to false.
  bool one_in(std::string_view name, int count) { return between(name, 1, count) == count; }
  /// It shrinks towards the first option. Repeat an option to make it likelier.
  template <class T>
  T pick(std::string_view name, std::initializer_list<T> options) {
    return options.begin()[between(name, 0, static_cast<int>(options.size()) - 1)];
  }
  /// For bulk data, such as a tensor's values or a shuffle, which is not worth shrinking.
  Rng rng(const std::string& name) { return Rng(between(name + kSeedSuffix, 0, 1 << 30)); }

  /// Counts the case under a variant's name, in the report of what was drawn.
  void tag(std::string variant) { tags_.insert(std::move(variant)); }
  /// Describes the case, in the message of a failure.
  void note(std::string text) { note_ = std::move(text); }
  /// Names the kind of failure that follows. Shrinking keeps to failures of one kind.
  void classify(std::string kind) { kind_ = std::move(kind); }
  /// If the shrunk case fails, `save` writes it to a case file at the path that it is given.
  void on_failure(std::function<void(const std::string&)> save) { save_ = std::move(save); }

  [[nodiscard]] const Choices& choices() const { return choices_; }
  [[nodiscard]] const std::string& kind() const { return kind_; }
  [[nodiscard]] const std::string& note() const { return note_; }
  [[nodiscard]] const std::set<std::string>& tags() const { return tags_; }
  [[nodiscard]] const std::function<void(const std::string&)>& saver() const { return save_; }

 private:
  int choose(std::string_view name, size_t index, int count);

  Device device_;
  std::shared_ptr<rc::Random> random_;
  Choices script_, choices_;
  std::set<std::string> tags_;
  std::string note_, kind_;
  std::function<void(const std::string&)> save_;
};

}  // namespace lockstep::props
