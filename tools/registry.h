// Lists of named things that add themselves from their own files.
#pragma once

#include <algorithm>
#include <string>
#include <string_view>
#include <vector>

#include "metadata/error.h"

namespace lockstep {

/// Refuses an unknown name, and lists the known ones. `what` is a noun for T.
template <class T>
[[noreturn]] void refuse_name(const std::vector<T>& entries, std::string_view name, const char* what) {
  std::string known;
  for (const T& entry : entries) known += (known.empty() ? "" : ", ") + entry.name;
  refuse("there is no {} '{:.80}'; the choices are: {}", what, name, known);
}

/// The entries whose names start with one of `prefixes`, or all of them if there is none.
template <class T>
std::vector<const T*> select_named(const std::vector<T>& entries, const std::vector<std::string>& prefixes,
                                   const char* what) {
  for (const std::string& prefix : prefixes) {
    const auto matches = [&](const T& entry) { return entry.name.starts_with(prefix); };
    if (std::ranges::none_of(entries, matches)) refuse_name(entries, prefix, what);
  }
  std::vector<const T*> selected;
  for (const T& entry : entries) {
    const auto matches = [&](const std::string& prefix) { return entry.name.starts_with(prefix); };
    if (prefixes.empty() || std::ranges::any_of(prefixes, matches)) selected.push_back(&entry);
  }
  return selected;
}

/// `const Registered<T> entry{{.name = ...}};` at namespace scope adds a T to the list.
template <class T>
class Registered {
 public:
  explicit Registered(T entry) {
    const auto place = std::ranges::upper_bound(list(), entry.name, {}, &T::name);
    list().insert(place, std::move(entry));
  }

  /// In the order of their names.
  static const std::vector<T>& all() { return list(); }

  static const T& named(std::string_view name, const char* what) {
    const auto found = std::ranges::find(all(), name, &T::name);
    if (found == all().end()) refuse_name(all(), name, what);
    return *found;
  }

  static std::vector<const T*> select(const std::vector<std::string>& prefixes, const char* what) {
    return select_named(all(), prefixes, what);
  }

 private:
  static std::vector<T>& list() {
    static std::vector<T> entries;
    return entries;
  }
};

}  // namespace lockstep
