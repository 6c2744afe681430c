// The usual mistakes of an attention kernel, each as the call that such a kernel really computes.
#pragma once

#include <functional>
#include <string>

#include "tools/debug/verdict.h"

namespace lockstep::debug {

struct Mistake {
  std::string name;
  /// Changes the arguments. `position` is a query's, and may affect only which keys it sees.
  std::function<void(AttentionArgs& args, int position)> edit;
  /// Puts the kernel's result into the right form, where the mistake lies in that.
  std::function<void(AttentionResult& result)> mend;
};

/// Those that are possible with these arguments, the simplest first.
std::vector<Mistake> usual_mistakes(const AttentionArgs& args);

/// The change to one entry of the page table that best explains one wrong row, if the search is affordable.
std::optional<Mistake> wrong_page(const AttentionArgs& args, const QueryIndex& query, int head,
                                  const io::ResultRows& actual);

/// A copy of a matrix of indices, with `entry(row, column, old value)` in each place.
Tensor rewritten(const Tensor& table, const std::function<int64_t(int64_t, int64_t, int64_t)>& entry);

}  // namespace lockstep::debug
