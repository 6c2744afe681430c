// M1 to M12 of docs/sglang-faults.md. Our metadata must reach the right slots, and the audit must flag
// SGLang's.
#include "backend/graph_state.h"
#include "reference/audit/audit.h"
#include "reference/audit/reached.h"
#include "tests/metadata/support.h"

namespace lockstep::test {
namespace {

using audit::Engine;
using audit::LayerType;

const char* const kLocalTable = "metadata.local_attn_metadata.local_block_table";
const char* const kLocalLengths = "metadata.local_attn_metadata.local_seqused_k";

struct Example {
  Engine engine;
  Fields batch, metadata;

  [[nodiscard]] Values seen(LayerType layer, int token, const Fields& records) const {
    const audit::GroundTruth truth(batch);
    const auto reach = engine == Engine::flash ? audit::reach_by_flash : audit::reach_by_triton;
    return reach(truth, audit::Metadata(records), truth.queries().at(token), layer);
  }
  void check_right(LayerType layer, int token, const Values& slots) const {
    CHECK(seen(layer, token, metadata) == slots);
    CHECK(audit::audit_metadata(engine, batch, metadata, 1).wrong == 0);
  }
  /// `changes` turn our metadata into SGLang's.
  void check_flagged(const Fields& changes, LayerType layer, int token, const Values& slots) const {
    CHECK(seen(layer, token, with(metadata, changes)) == slots);
    CHECK(audit::audit_metadata(engine, batch, with(metadata, changes), 1).wrong > 0);
  }
};

Example eager(Device device, const Fields& batch, Engine engine = Engine::flash) {
  return {engine, batch,
          transform_on(device, engine == Engine::flash ? "fa_metadata" : "triton_metadata", batch)};
}

Example replayed(Device device, const Fields& batch, Engine engine = Engine::flash) {
  const Fields placed = to_device(device, with(batch, {{"max_bs", 2}}));
  GraphState state(engine == Engine::flash ? "fa_metadata" : "triton_metadata", placed, device);
  const ErrorFlag flag(device);
  state.replay(placed, flag);
  flag.check();
  return {engine, batch, to_device(Device::cpu, state.capture(tensor_field(batch, "seq_lens").shape[0]))};
}

Fields extending(const char* mode, int64_t length, int64_t added, Fields changes = {}) {
  return with(
      one_request(mode, length, {{"extend_seq_lens", index_tensor({added})}, {"speculative_num_steps", 1}}),
      std::move(changes));
}

}  // namespace

DEVICE_TEST_CASE("M1: a chunk longer than every request is not cut short", "[metadata]") {
  const Fields batch = one_request("DECODE", 6, {{"attention_chunk_size", 8}, {"page_size", 4}});
  const Example example = eager(device, batch);
  example.check_right(LayerType::local, 0, run_of(16, 6));
  example.check_flagged({{kLocalTable, matrix_of({{5}})}, {kLocalLengths, index_tensor({2})}},
                        LayerType::local, 0, {20, 21});
  check_refused([&] { eager(device, with(batch, {{"attention_chunk_size", 6}})); },
                "attention_chunk_size is 6; it must be a multiple of page_size, 4");
}

DEVICE_TEST_CASE("M2: the eager local table holds pages", "[metadata]") {
  const Example example =
      eager(device, one_request("DECODE", 4, {{"attention_chunk_size", 4}, {"page_size", 2}}));
  example.check_right(LayerType::local, 0, run_of(16, 4));
  example.check_flagged({{kLocalTable, matrix_of({{16, 17}})}}, LayerType::local, 0, run_of(32, 4));
}

DEVICE_TEST_CASE("M3: every mode has local attention", "[metadata]") {
  const Fields local{{"attention_chunk_size", 4}};
  const Fields absent{{kLocalLengths, Tensor()}};
  const Example chain = replayed(device, verifying(4, 2, true, local));
  chain.check_right(LayerType::local, 0, {20});
  chain.check_flagged(absent, LayerType::local, 0, run_of(16, 5));
  eager(device, verifying(4, 3, false, local)).check_right(LayerType::local, 2, {20, 22});
  replayed(device, drafting(5, 1, 2, local)).check_right(LayerType::local, 0, {20, 21});
  for (const char* mode : {"MIXED", "DRAFT_EXTEND", "DRAFT_EXTEND_V2"}) {
    const Example example = eager(device, extending(mode, 5, 2, local));
    example.check_right(LayerType::local, 1, {20});
    example.check_flagged(absent, LayerType::local, 1, run_of(16, 5));
  }
  const Example branches = eager(device, drafting(6, 2, 2, local));
  branches.check_right(LayerType::local, 0, {20, 21, 22});
  branches.check_right(LayerType::local, 1, {20, 21, 24});
  branches.check_flagged({{"metadata.local_attn_metadata.local_query_start_loc", index_tensor({0, 2})},
                          {kLocalLengths, index_tensor({2})},
                          {kLocalTable, matrix_of({{20, 21, 21, 21}})}},
                         LayerType::local, 0, {20});
}

DEVICE_TEST_CASE("M4: a tree's windowed record is in the window pool", "[metadata]") {
  const Fields batch = verifying(3, 2, false, {{"sliding_window_size", 2}, shifted_pool()});
  for (const Example& example : {eager(device, batch), replayed(device, batch)}) {
    example.check_right(LayerType::window, 0, {117, 118, 119});
    example.check_flagged(
        {{"metadata.swa_spec_metadata.page_table", matrix_of({run_of(16, 5), run_of(16, 5)})}},
        LayerType::window, 0, {17, 18, 19});
  }
}

DEVICE_TEST_CASE("M5: a replay translates slots, not pages", "[metadata]") {
  const Example example =
      replayed(device, verifying(2, 2, true, {{"sliding_window_size", 1}, {"page_size", 2}, shifted_pool()}));
  example.check_right(LayerType::window, 0, {117, 118});
  example.check_flagged({{"metadata.swa_page_table", Tensor()}}, LayerType::window, 0, {217, 218});
}

DEVICE_TEST_CASE("M6: a replay writes the branch pages that fit", "[metadata]") {
  const Example example = replayed(device, drafting(1, 2, 4, {{"page_size", 2}}));
  CHECK(values_of(example.metadata, "metadata_expand.page_table") == Values{8, 9, 11, 12});
  example.check_right(LayerType::full, 1, {16, 23});
  // SGLang throws before it has written the table.
  example.check_flagged({{"metadata_expand.page_table", matrix_of({{0, 0}, {0, 0}})}}, LayerType::full, 1,
                        {0, 1});
}

DEVICE_TEST_CASE("M7: encoders work with pages and with several requests", "[metadata]") {
  const Fields paged = one_request("DECODE", 2, {{"encoder_lens", index_tensor({3})}, {"page_size", 2}});
  for (const Example& example : {eager(device, paged), replayed(device, paged)}) {
    example.check_right(LayerType::cross, 0, {16, 17, 18});
    example.check_right(LayerType::full, 0, {19, 20});
    example.check_flagged({{"metadata.encoder_page_table", matrix_of({{16, 17, 18}})}}, LayerType::cross, 0,
                          {32, 33, 34});
  }
  const Example two =
      replayed(device, one_request("DECODE", 2,
                                   {{"req_to_token", matrix_of({run_of(16, 24), run_of(40, 24)})},
                                    {"req_pool_indices", index_tensor({0, 1})},
                                    {"seq_lens", index_tensor({2, 2})},
                                    {"encoder_lens", index_tensor({2, 3})}}));
  two.check_right(LayerType::cross, 1, {40, 41, 42});
  two.check_right(LayerType::full, 1, {43, 44});
  two.check_flagged({{"metadata.page_table", matrix_of({{18, 19}, {42, 43}})}}, LayerType::full, 1, {42, 43});
}

DEVICE_TEST_CASE("M8: draft steps leave an int32 seq_lens alone", "[metadata]") {
  const Fields batch =
      drafting(5, 2, 3, {{"page_size", 4}, {"seq_lens", Tensor::of<int32_t>(DType::i32, {5})}});
  Fields steps = to_device(device, with(batch, {{"speculative_step_id", Tensor()}}));
  allocate_outputs("fa_metadata", steps, device);
  run_transform("fa_metadata", steps, ErrorFlag(device));
  CHECK(values_of(steps, "seq_lens") == Values{5});
  CHECK(values_of(steps, "metadata_expand.cache_seqlens_int32") == Values{2, 2, 3, 3});
  const Example second = eager(device, with(batch, {{"speculative_step_id", 1}}));
  second.check_right(LayerType::full, 0, run_of(16, 7));
  second.check_flagged({{"metadata_expand.cache_seqlens_int32", index_tensor({2, 2})}}, LayerType::full, 0,
                       run_of(16, 6));
}

DEVICE_TEST_CASE("M9: branches own whole pages when no page is partial", "[metadata]") {
  const Fields batch = drafting(4, 2, 2, {{"page_size", 4}, {"topk", 2}});
  CHECK(values_of(transform_on(device, "draft_cache_locs", batch), "out_cache_loc") ==
        Values{20, 21, 24, 25});
  const Example example = eager(device, batch);
  example.check_right(LayerType::full, 1, {16, 17, 18, 19, 24});
  example.check_flagged({{"metadata_expand.page_table", matrix_of({{5, 0}, {5, 0}})}}, LayerType::full, 1,
                        run_of(16, 5));
  check_refused([&] { eager(device, with(batch, {{"out_cache_loc", index_tensor({20, 21, 22, 23})}})); },
                "out_cache_loc[2] is 22");
}

DEVICE_TEST_CASE("M10: Triton's windowed decode sees its own token and W more", "[metadata]") {
  const Fields batch = one_request("DECODE", 5, {{"sliding_window_size", 2}});
  for (const Example& example :
       {eager(device, batch, Engine::triton), replayed(device, batch, Engine::triton)}) {
    example.check_right(LayerType::window, 0, {18, 19, 20});
    example.check_flagged(
        {{"window_kv_indptr", index_tensor({0, 2})}, {"window_kv_indices", index_tensor({19, 20})}},
        LayerType::window, 0, {19, 20});
  }
  eager(device, with(batch, {{"sliding_window_size", 0}}), Engine::triton)
      .check_right(LayerType::window, 0, {20});
}

DEVICE_TEST_CASE("M11: Triton's draft extend lists the prefix alone", "[metadata]") {
  for (const char* mode : {"DRAFT_EXTEND", "DRAFT_EXTEND_V2"}) {
    const Fields batch = extending(mode, 3, 2);
    for (const Example& example :
         {eager(device, batch, Engine::triton), replayed(device, batch, Engine::triton)}) {
      example.check_right(LayerType::full, 0, {16, 17});
      example.check_flagged({{"kv_indptr", index_tensor({0, 3})}, {"kv_indices", index_tensor({16, 17, 18})}},
                            LayerType::full, 0, {16, 17, 18, 17});
    }
  }
}

DEVICE_TEST_CASE("M12: Triton's draft modes have window arrays", "[metadata]") {
  const Fields windowed{{"sliding_window_size", 2}};
  const Example example = eager(device, drafting(3, 1, 2, windowed), Engine::triton);
  example.check_right(LayerType::window, 0, {17, 18, 19});
  example.check_flagged({{"window_kv_indptr", index_tensor({0, 0})}}, LayerType::window, 0, {});
  CHECK(audit::audit_metadata(Engine::triton, example.batch,
                              with(example.metadata, {{"window_kv_indptr", Tensor()}}), 1)
            .wrong == 1);
  eager(device, extending("DRAFT_EXTEND", 5, 2, windowed), Engine::triton)
      .check_right(LayerType::window, 0, {17, 18, 19});
}

}  // namespace lockstep::test
