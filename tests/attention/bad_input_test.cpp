// Bad arguments are refused with the field and its value.
#include <cmath>

#include "backend/attention.h"
#include "metadata/error.h"
#include "tests/attention/examples.h"
#include "tests/support/test.h"

namespace lockstep::test {
namespace {

using Args = AttentionArgs;

struct Bad {
  void (*spoil)(Args&);
  const char* message;
};

/// 2 queries and 6 keys, on 3 pages of 2.
Args spoiled(const Bad& bad) {
  Args args = counting_call(2, 6, 2);
  bad.spoil(args);
  return args;
}

Tensor bf16(const Extents& shape) { return Tensor::zeros(DType::bf16, shape); }

void use_csr(Args& a, const std::vector<int32_t>& bounds, const std::vector<int32_t>& slots) {
  a.page_table = a.cache_seqlens = {};
  a.kv_indptr = ints(bounds);
  a.kv_indices = ints(slots);
}

void use_tails(Args& a, const std::vector<int32_t>& slots, const std::vector<int32_t>& lengths) {
  a.tail_slots = ints(slots).reshape({2, 1});
  a.tail_lens = ints(lengths);
}

const std::vector<Bad> bad_shapes{
    {[](Args& a) { a.q = {}; }, "q is missing"},
    {[](Args& a) { a.q = bf16({2, 64}); }, "q has shape [2, 64]"},
    {[](Args& a) { a.q = Tensor::zeros(DType::f32, {2, 1, 64}); }, "q has type float32"},
    {[](Args& a) { a.q = bf16({2, 1, 60}); }, "q has head size 60"},
    {[](Args& a) { a.q = bf16({2, 1, 128}); }, "k_cache has head size 64, but q has 128"},
    {[](Args& a) { a.q = bf16({2, 64, 2}).transpose(1, 2); }, "its last axis must be contiguous"},
    {[](Args& a) { a.q.dtype = DType::f16; }, "k_cache has type bfloat16"},
    {[](Args& a) { a.k_cache = a.v_cache = bf16({3, 2, 2, 64}); }, "q has 1 heads"},
    {[](Args& a) { a.v_cache = bf16({4, 2, 1, 64}); }, "v_cache has shape [4, 2, 1, 64]"},
    {[](Args& a) { a.v_cache = bf16({3, 2, 1, 264}); }, "only absorbed MLA"},
    {[](Args& a) { a.qv = bf16({2, 1, 32}); }, "qv has shape [2, 1, 32]"},
    {[](Args& a) { a.cu_seqlens_q = {}; }, "with cu_seqlens_q"},
    {[](Args& a) { a.cache_seqlens = {}; }, "cache_seqlens is missing"},
    {[](Args& a) { a.cache_seqlens = ints({6, 6}); }, "cache_seqlens"},
    {[](Args& a) { a.page_table.dtype = DType::f32; }, "page_table has type float32"},
    {[](Args& a) { a.cu_seqlens_k = ints({0, 6}); }, "only one of page_table, cu_seqlens_k and kv_indptr"},
    {[](Args& a) { a.tail_lens = ints({1, 1}); }, "tail_slots and tail_lens"},
    {[](Args& a) { a.key_part = KeyPart::tail; }, "key_part has no meaning"},
    {[](Args& a) { a.sinks = bf16({3}); }, "sinks has shape [3]"},
    {[](Args& a) { a.k_descale = Tensor::zeros(DType::f32, {2, 1}); }, "k_descale has shape [2, 1]"},
    {[](Args& a) { a.softmax_scale = NAN; }, "softmax_scale is nan"},
    {[](Args& a) { a.softcap = -1; }, "softcap is -1"},
    {[](Args& a) { a.xai_temperature_len = 1; }, "xai_temperature_len is 1"},
    {[](Args& a) { a.attention_chunk = -4; }, "attention_chunk is -4"},
    {[](Args& a) { a.num_splits = -1; }, "num_splits is -1"},
};

const std::vector<Bad> bad_values{
    {[](Args& a) { a.cu_seqlens_q = ints({0, 3}); }, "cu_seqlens_q[0] is 0 and the next entry is 3"},
    {[](Args& a) { a.cache_seqlens = ints({7}); }, "cache_seqlens[0] is 7"},
    {[](Args& a) { a.cache_seqlens = ints({-1}); }, "cache_seqlens[0] is -1"},
    {[](Args& a) { a.cache_seqlens = Tensor::of(DType::i64, std::vector{(int64_t{1} << 32) + 2}); },
     "cache_seqlens[0] is 4294967298"},
    {[](Args& a) { a.page_table.as<int32_t>()[1] = 3; }, "page_table[0][1] is 3; k_cache has 3 pages"},
    {[](Args& a) { a.page_table.as<int32_t>()[2] = -1; }, "page_table[0][2] is -1"},
    {[](Args& a) { a.cache_batch_idx = ints({1}); }, "cache_batch_idx[0] is 1"},
    {[](Args& a) { a.cache_leftpad = ints({7}); }, "cache_leftpad[0] is 7"},
    {[](Args& a) { a.key_offsets = ints({-2}); }, "key_offsets[0] is -2"},
    {[](Args& a) { use_csr(a, {0, 3}, {0, 1}); }, "kv_indptr[0] is 0 and the next entry is 3"},
    {[](Args& a) { use_csr(a, {0, 2}, {0, 6}); }, "kv_indices[1] is 6"},
    {[](Args& a) { use_tails(a, {0, 1}, {1, 2}); }, "tail_lens[1] is 2"},
    {[](Args& a) { use_tails(a, {0, 9}, {1, 1}); }, "tail_slots[1][0] is 9"},
    {[](Args& a) { a.custom_mask = Tensor::zeros(DType::u8, {11}), a.mask_indptr = ints({0, 11}); },
     "mask_indptr[0] is 0"},
};

DEVICE_TEST_CASE("bad attention arguments are refused by name", "[attention]") {
  for (const std::vector<Bad>* list : {&bad_shapes, &bad_values}) {
    for (const Bad& bad : *list) check_refused([&] { attend_on(device, spoiled(bad)); }, bad.message);
  }
}

TEST_CASE("the reference writes nothing when it refuses", "[attention]") {
  for (const Bad& bad : bad_values) {
    const Args args = spoiled(bad);
    const AttentionResult result = allocate_result(args);
    check_refused([&] { attend(args, result); }, bad.message);
    CHECK_SAME_BITS(result, allocate_result(args));
  }
}

TEST_CASE("the kernels survive bad indices and report them", "[attention][gpu]") {
  for (const Bad& bad : bad_values) {
    INFO(bad.message);
    const Args args = upload(spoiled(bad));
    const Tensor workspace = allocate_workspace(Device::cuda, workspace_bytes(args));
    const AttentionResult result = allocate_result(args);
    attend(args, result, workspace);
    CHECK_THROWS_AS(check_workspace(workspace), InputError);
    CHECK_NOTHROW(check_workspace(workspace));
  }
}

}  // namespace
}  // namespace lockstep::test
