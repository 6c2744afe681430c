#include "tools/debug/visible_keys.h"

namespace lockstep::debug {

std::vector<QueryIndex> queries_of(const AttentionProblem& p) {
  std::vector<QueryIndex> queries;
  for (int b = 0; b < p.batch; ++b) {
    const Sequence s = sequence_of(p, b);
    for (int i = 0; i < s.queries; ++i) queries.push_back({s, i});
  }
  return queries;
}

std::vector<VisibleKey> visible_keys(const AttentionProblem& p, const QueryIndex& query) {
  const Query seen = query_of(p, query.sequence, query.i);
  std::vector<VisibleKey> keys;
  for (int key = seen.visible.begin; key < seen.visible.end; ++key) {
    const int slot = seen.sees(key) ? slot_of(p, query.sequence, query.i, key) : kNoSlot;
    if (slot != kNoSlot) keys.push_back({key, place_of_slot(p, slot), slot});
  }
  return keys;
}

reference::OracleQuery oracle_query(const AttentionProblem& p, const QueryIndex& query) {
  reference::OracleQuery listed{
      query.sequence.index, query.token(), query_of(p, query.sequence, query.i).position, {}};
  for (const VisibleKey& key : visible_keys(p, query)) listed.slots.push_back(key.slot);
  return listed;
}

}  // namespace lockstep::debug
