// The keys of single queries, for tools that look at a few rows of a large case.
#pragma once

#include "metadata/attention/keys.h"
#include "reference/oracle.h"

namespace lockstep::debug {

struct QueryIndex {
  Sequence sequence;
  int i = 0;

  [[nodiscard]] int token() const { return sequence.first_token + i; }
};

/// Every query that the problem computes, in the order of their tokens.
std::vector<QueryIndex> queries_of(const AttentionProblem& p);

struct VisibleKey {
  int position = 0;
  Place place;
  int64_t slot = 0;
};

/// It leaves out a key whose table entry is bad, so the problem need not have passed check_values.
std::vector<VisibleKey> visible_keys(const AttentionProblem& p, const QueryIndex& query);

reference::OracleQuery oracle_query(const AttentionProblem& p, const QueryIndex& query);

}  // namespace lockstep::debug
