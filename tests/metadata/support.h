// Small batches for the tests of metadata and of the backend.
#pragma once

#include <numeric>

#include "backend/device.h"
#include "backend/transforms.h"
#include "tests/support/test.h"

namespace lockstep::test {

using Values = std::vector<int64_t>;

inline Values run_of(int64_t first, int64_t count) {
  Values values(count);
  std::iota(values.begin(), values.end(), first);
  return values;
}

inline Tensor matrix_of(const std::vector<Values>& rows) {
  std::vector<int32_t> flat;
  for (const Values& row : rows) flat.insert(flat.end(), row.begin(), row.end());
  return Tensor::of(DType::i32, flat).reshape({std::ssize(rows), std::ssize(rows[0])});
}

inline Values values_of(const Fields& fields, std::string_view name) {
  return index_values(to_device(Device::cpu, tensor_field(fields, name)));
}

/// `base` with `changes` in place of its own fields.
inline Fields with(const Fields& base, Fields changes) {
  changes.insert(base.begin(), base.end());
  return changes;
}

/// One request of `length` tokens, whose token j is in slot 16 + j, at page size 1.
inline Fields one_request(const char* mode, int64_t length, Fields changes = {}) {
  return with({{"forward_mode", mode},
               {"req_to_token", matrix_of({run_of(16, 24)})},
               {"req_pool_indices", index_tensor({0})},
               {"seq_lens", index_tensor({length})},
               {"context_len", 24},
               {"page_size", 1},
               {"num_head", 8},
               {"num_kv_head", 8},
               {"max_kv_splits", 8},
               {"device_core_count", 132}},
              std::move(changes));
}

inline Fields drafting(int64_t length, int topk, int steps, Fields changes = {}) {
  return with(one_request("DECODE", length,
                          {{"is_draft_decode", 1},
                           {"speculative_eagle_topk", topk},
                           {"speculative_num_steps", steps},
                           {"speculative_step_id", 0}}),
              std::move(changes));
}

/// A root with `nodes - 1` children, or a chain.
inline Fields verifying(int64_t length, int nodes, bool chain, Fields changes = {}) {
  std::vector<uint8_t> mask;
  for (int i = 0; i < nodes; ++i) {
    mask.insert(mask.end(), length + 1, 1);
    for (int j = 1; j < nodes; ++j) mask.push_back(j == i || (chain && j < i) ? 1 : 0);
  }
  return with(one_request("TARGET_VERIFY", length,
                          {{"speculative_eagle_topk", chain ? 1 : 2},
                           {"speculative_num_steps", nodes - 1},
                           {"speculative_num_draft_tokens", nodes},
                           {"custom_mask", Tensor::of(DType::u8, mask)}}),
              std::move(changes));
}

/// Slot x of the full pool is slot x + 100 of the window pool.
inline Fields::value_type shifted_pool() {
  return {"full_to_swa_index_mapping", index_tensor(run_of(100, 64))};
}

}  // namespace lockstep::test
