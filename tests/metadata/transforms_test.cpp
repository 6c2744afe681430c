// Edges of the transforms that recorded cases do not reach, and invalid batches.
#include <cmath>

#include "backend/graph_state.h"
#include "metadata/rules/splits.h"
#include "tests/metadata/support.h"

namespace lockstep::test {
namespace {

/// Runs with outputs that suit `valid`, so that on the GPU only the kernel can notice what `changes` spoil.
void check_invalid(Device device, const char* op, Fields valid, const Fields& changes,
                   const std::string& message) {
  allocate_outputs(op, valid, Device::cpu);
  const Fields fields = to_device(device, with(valid, changes));
  const ErrorFlag flag(device);
  check_refused(
      [&] {
        run_transform(op, fields, flag);
        flag.check();
      },
      message);
  CHECK_NOTHROW(flag.check());
}

}  // namespace

DEVICE_TEST_CASE("draft slots are by request, branch and step", "[metadata]") {
  const Fields batch = drafting(1, 2, 2,
                                {{"req_pool_indices", index_tensor({0, 0})},
                                 {"seq_lens", index_tensor({1, 1})},
                                 {"out_cache_loc", index_tensor(run_of(10, 8))}});
  CHECK(values_of(transform_on(device, "fa_metadata", batch), "metadata_expand.page_table") ==
        Values{10, 12, 14, 16});
}

DEVICE_TEST_CASE("branches on a partly filled page", "[metadata]") {
  const Fields batch = drafting(7, 2, 2,
                                {{"page_size", 4},
                                 {"req_to_token", matrix_of({run_of(4, 24)})},
                                 {"speculative_step_id", 1},
                                 {"out_cache_loc", index_tensor({11, 20, 15, 28})}});
  const Fields out = transform_on(device, "fa_metadata", batch);
  CHECK(values_of(out, "metadata.cache_seqlens_int32") == Values{4});
  CHECK(values_of(out, "metadata.page_table")[0] == 1);
  CHECK(values_of(out, "metadata_expand.cache_seqlens_int32") == Values{5, 5});
  CHECK(values_of(out, "metadata_expand.page_table") == Values{2, 5, 3, 7});
}

DEVICE_TEST_CASE("the last local chunk stays within the page table", "[metadata]") {
  const Fields table{{"page_size", 2},
                     {"attention_chunk_size", 4},
                     {"context_len", 6},
                     {"req_to_token", matrix_of({{10, 11, 4, 5, 14, 15}})}};
  const std::string local = "metadata.local_attn_metadata.local_";
  const Fields prefill = transform_on(
      device, "fa_metadata", one_request("EXTEND", 6, with(table, {{"extend_seq_lens", index_tensor({6})}})));
  CHECK(values_of(prefill, local + "query_start_loc") == Values{0, 4, 6});
  CHECK(values_of(prefill, local + "seqused_k") == Values{4, 2});
  CHECK(values_of(prefill, local + "block_table") == Values{5, 2, 7, 7});
  const Fields decode = transform_on(device, "fa_metadata", one_request("DECODE", 5, table));
  CHECK(values_of(decode, local + "seqused_k") == Values{1});
  CHECK(values_of(decode, local + "block_table") == Values{7, 7});
}

DEVICE_TEST_CASE("draft tokens need room in the context", "[metadata]") {
  const auto batch = [](int64_t columns) {
    return verifying(
        7, 4, true,
        {{"page_size", 4}, {"context_len", columns}, {"req_to_token", matrix_of({run_of(16, columns)})}});
  };
  const Fields out = transform_on(device, "fa_metadata", batch(12));
  CHECK(values_of(out, "metadata.cache_seqlens_int32") == Values{11});
  CHECK(values_of(out, "metadata.page_table") == Values{4, 5, 6});
  check_refused([&] { transform_on(device, "fa_metadata", batch(8)); },
                "seq_lens[0] is 7; it must be from 0 to 4");
}

DEVICE_TEST_CASE("a DFlash block may have no guesses, or pass the context", "[metadata]") {
  for (const int64_t size : {0, 1, 3}) {
    const Fields out = transform_on(device, "dflash_accept_bonus",
                                    {{"candidates", index_tensor(Values(size, 7)).reshape({size, 1})},
                                     {"target_top1", index_tensor(run_of(40, size)).reshape({size, 1})},
                                     {"prefix_lens", index_tensor(Values(size, 5))}});
    CHECK(values_of(out, "accept_lens") == Values(size, 0));
    CHECK(values_of(out, "commit_lens") == Values(size, 1));
    CHECK(values_of(out, "new_seq_lens") == Values(size, 6));
    CHECK(values_of(out, "bonus_ids") == run_of(40, size));
  }
  const Fields block = one_request("DECODE", 1,
                                   {{"req_pool_indices", index_tensor({0, 0})},
                                    {"bonus_tokens", index_tensor({1LL << 40, 2})},
                                    {"prefix_lens", index_tensor({23, INT32_MAX})},
                                    {"block_size", 2},
                                    {"mask_token_id", 9}});
  const Fields out = transform_on(device, "dflash_prepare_draft_block", block);
  CHECK(values_of(out, "block_ids") == Values{1LL << 40, 9, 2, 9});
  CHECK(values_of(out, "positions") == Values{23, 24, INT32_MAX, 1LL << 31});
  CHECK(values_of(out, "cache_loc") == Values{39, 0, 0, 0});
}

DEVICE_TEST_CASE("an empty sequence keeps the later ones' numbers", "[metadata]") {
  const Fields out =
      transform_on(device, "chunk_indices", {{"cu_seqlens", index_tensor({0, 2, 2, 5})}, {"chunk_size", 64}});
  CHECK(values_of(out, "chunk_indices") == Values{0, 0, 2, 0});
  CHECK(values_of(out, "chunk_offsets") == Values{0, 1, 1, 2});
}

DEVICE_TEST_CASE("appended tokens follow each sequence", "[metadata]") {
  const Fields dense{{"cache_seqlens", index_tensor({1, 3})}, {"page_size", 8}, {"num_tokens", 4}};
  CHECK(values_of(transform_on(device, "append_slots", dense), "loc") == Values{1, 2, 11, 12});
  const Fields paged = with(dense, {{"page_size", 2},
                                    {"page_table", matrix_of({{7, 5}, {3, 9}})},
                                    {"cache_batch_idx", index_tensor({1, 0})},
                                    {"cu_seqlens_k_new", index_tensor({0, 2, 3})}});
  const Fields out = transform_on(device, "append_slots", paged);
  CHECK(values_of(out, "loc") == Values{7, 18, 11, -1});
  CHECK(values_of(out, "new_seqlens") == Values{3, 4});
}

TEST_CASE("an idle batch with no request has no metadata", "[metadata]") {
  const Fields empty{{"req_pool_indices", index_tensor({})}, {"seq_lens", index_tensor({})}};
  CHECK(transform_on(Device::cpu, "fa_metadata", one_request("IDLE", 1, empty)).empty());
  check_refused([&] { transform_on(Device::cpu, "fa_metadata", one_request("DECODE", 1, empty)); },
                "req_pool_indices has 0 entries");
}

TEST_CASE("division by a multiplication is exact", "[metadata]") {
  int wrong = 0;
  for (int value = 1; value <= 1 << 20; value += value / 64 + 1) {
    const int last = INT32_MAX / value * value;
    for (const int n : {0, value - 1, value, last - 1, last, INT32_MAX})
      wrong += Divisor(value).divide(n) == n / value ? 0 : 1;
  }
  CHECK(wrong == 0);
}

TEST_CASE("the split rule's logarithm is correctly rounded", "[metadata]") {
  int wrong = 0;
  for (int length = 128; length < 1 << 20; ++length) {
    wrong += rules::log2_of_64ths(length) == static_cast<float>(std::log2(length / 64.0)) ? 0 : 1;
  }
  CHECK(wrong == 0);
}

DEVICE_TEST_CASE("an invalid batch is named", "[metadata]") {
  const Fields decode = one_request("DECODE", 4);
  const auto check = [&](const Fields& valid, const Fields& changes, const std::string& message) {
    check_invalid(device, "fa_metadata", valid, changes, message);
  };
  check(decode, {{"req_pool_indices", index_tensor({1})}},
        "req_pool_indices[0] is 1; the request index is out of range");
  check(decode, {{"seq_lens", index_tensor({25})}}, "seq_lens[0] is 25; it must be from 1 to 24");
  check(decode, {{"seq_lens", index_tensor({5})}}, "metadata.page_table is too small: it has room for 4");
  check(decode, {{"num_slots", 19}}, "req_to_token[0][3] is 19; the slot is out of range");
  check(with(decode, {shifted_pool()}), {{"full_to_swa_index_mapping", index_tensor(run_of(0, 19))}},
        "req_to_token[0][3] is 19");
  check(one_request("EXTEND", 4, {{"extend_seq_lens", index_tensor({3})}}),
        {{"extend_prefix_lens", index_tensor({2})}}, "extend_prefix_lens[0] is 2; it must be 1");

  const auto mask = [](const std::vector<uint8_t>& bits) {
    return Fields{{"custom_mask", Tensor::of(DType::u8, bits)}};
  };
  const Fields tree = verifying(0, 4, false);
  check(tree, mask({1, 1, 0, 0, 1, 1, 0, 0, 1, 0, 1, 0, 1, 0, 0, 1}),
        "custom_mask[1] is 1; the mask is no tree: node 0");
  check(tree, mask({1, 0, 0, 0, 1, 1, 0, 0, 1, 0, 1, 0, 1, 1, 1, 1}), "no tree: node 3");
  check(tree, mask({1, 0, 0, 0, 1, 1, 0, 0, 1, 0, 1, 0, 0, 0, 0, 1}), "no tree: node 3");
  check(tree, mask({1, 0, 0, 0}), "custom_mask has 4 entries; this batch needs 16");
  check_refused(
      [&] { transform_on(device, "fa_metadata", verifying(1, 2, false, mask({1, 1, 0, 0, 1, 1}))); },
      "custom_mask[3] is 0");
}

DEVICE_TEST_CASE("a sum past int32 is refused before anything is written", "[metadata]") {
  constexpr int64_t kRequests = 4096, kContext = 1 << 19;
  const Fields batch = one_request("DECODE", 1,
                                   {{"req_to_token", Tensor::zeros(DType::i32, {1, kContext})},
                                    {"req_pool_indices", index_tensor(Values(kRequests, 0))},
                                    {"seq_lens", index_tensor(Values(kRequests, 1))},
                                    {"page_size", kContext},
                                    {"context_len", kContext}});
  check_invalid(device, "fa_metadata", batch, {{"seq_lens", index_tensor(Values(kRequests, kContext))}},
                "metadata.cu_seqlens_k would reach 2147483648; the sum must fit in int32");
}

TEST_CASE("a replay can live in a CUDA graph", "[metadata][gpu]") {
  const auto batch = [](const Values& lengths, int64_t real) {
    return drafting(1, 2, 3,
                    {{"page_size", 2},
                     {"attention_chunk_size", 4},
                     {"speculative_step_id", Tensor()},
                     {"max_bs", 3},
                     {"req_pool_indices", index_tensor({0, 0})},
                     {"seq_lens", index_tensor(lengths)},
                     {"raw_bs", index_tensor({real})}});
  };
  const Fields inputs = to_device(Device::cuda, batch({1, 1}, 0));
  GraphState state("fa_metadata", inputs, Device::cuda);
  GraphState twin("fa_metadata", batch({1, 1}, 0), Device::cpu);
  const ErrorFlag flag(Device::cuda);
  const gpu::Graph graph([&](gpu::Stream stream) { state.replay(inputs, flag, stream); });
  for (const Fields& next : {batch({13, 6}, 2), batch({3, 1}, 1)}) {
    for (const char* name : {"seq_lens", "raw_bs"})
      gpu::copy(tensor_field(next, name), tensor_field(inputs, name));
    graph.replay();
    flag.check();
    twin.replay(next);
    for (const auto& [name, view] : twin.capture(2))
      CHECK(values_of(state.capture(2), name) == index_values(std::get<Tensor>(view)));
  }
}

}  // namespace lockstep::test
