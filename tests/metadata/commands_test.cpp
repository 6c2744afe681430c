// `lockstep metadata` and `lockstep audit`.
#include <algorithm>

#include "tests/support/files.h"
#include "tests/support/test.h"

namespace lockstep::test {
namespace {

const char* const kInput = R"({"op":"chunk_indices","in":{"cu_seqlens":[0,70,75],"chunk_size":64})";
const char* const kResult =
    R"({"op":"chunk_indices","out":{"chunk_indices":[[0,0],[0,1],[1,0]],"chunk_offsets":[0,2,3]}})"
    "\n";

/// SGLang's Triton metadata for a windowed decode, which lacks a key.
const char* const kShortWindow =
    R"({"op":"triton_metadata","in":{"config":{"page_size":1,"sliding_window_size":2},)"
    R"("req_to_token":[[16,17,18,19,20]],)"
    R"("batch":{"forward_mode":"DECODE","req_pool_indices":[0],"seq_lens":[5]}},)"
    R"("out":{"kv_indptr":[0,5],"kv_indices":[16,17,18,19,20],"window_kv_indptr":[0,2],"window_kv_indices":[19,20]}})";

/// SGLang's out_cache_loc for two branches after a whole page, and the records that it leads to.
const char* const kPackedBranches =
    R"({"op":"fa_metadata","in":{"page_size":4,"speculative_eagle_topk":2,"speculative_num_steps":2,"speculative_step_id":0,)"
    R"("req_to_token":[[16,17,18,19,20,21,22,23,24,25,26,27]],"forward_mode":"DECODE","is_draft_decode":true,)"
    R"("req_pool_indices":[0],"seq_lens":[4],"out_cache_loc":[20,21,22,23]},)"
    R"("out":{"metadata":{"cache_seqlens_int32":[4],"cu_seqlens_q":[0,2],"page_table":[[4]]},)"
    R"("metadata_expand":{"cache_seqlens_int32":[1,1],"cu_seqlens_q":[0,1,2],"page_table":[[5,0],[5,0]]}}})";

Run run_on_text(const std::string& command, const std::string& text) {
  const TempDir directory;
  write_file(directory / "cases.jsonl", text);
  return run_lockstep({command, directory / "cases.jsonl", "--device", "cpu"});
}

std::string replaced(std::string text, const std::string& from, const std::string& to) {
  return text.replace(text.find(from), from.size(), to);
}

}  // namespace

DEVICE_TEST_CASE("metadata reproduces SGLang's recorded outputs", "[metadata]") {
  const std::string path = source_path("property_tests/metadata/data/sglang.jsonl");
  const Run run = run_lockstep({"metadata", path, "--device", name_of(device)});
  const auto cases = std::ranges::count(read_file(path), '\n');
  CHECK(run.status == 0);
  CHECK(std::ranges::count(run.out, '\n') == cases);
  check_contains(run.err, "compared: " + std::to_string(cases) + "\ndiffering: 0");
}

TEST_CASE("metadata prints results, and names a difference", "[metadata]") {
  CHECK(run_on_text("metadata", kInput + std::string("}")).out == kResult);
  const Run run = run_on_text("metadata", kInput + std::string(R"(,"out":{"chunk_offsets":[0,2,4]}})"));
  CHECK(run.status == 1);
  CHECK(run.out == kResult);
  check_contains(run.err, "out.chunk_offsets[2] is 3, but the recorded one is 4");
}

TEST_CASE("metadata reads a file as an editor saves it", "[metadata]") {
  const std::string line =
      replaced(kInput, "64", R"(64.0, "note": [{"by": "é"}, 0.5])") + R"(, "id": 7, "out": null})";
  const Run run = run_on_text("metadata", "\xef\xbb\xbf" + line + "\r\n\r\n  \n" + line);
  CHECK(run.status == 0);
  CHECK(run.out == kResult + std::string(kResult));
}

TEST_CASE("metadata refuses bad input, and prints no result", "[metadata]") {
  const std::string good = kInput + std::string("}\n");
  const auto check = [&](const std::string& from, const std::string& to, const std::string& message) {
    const Run run = run_on_text("metadata", good + replaced(good, from, to));
    CHECK(run.status == 2);
    CHECK(run.out.empty());
    check_contains(run.err, "cases.jsonl:2: " + message);
  };
  check("}}", "}", "the line ends inside its JSON");
  check("}}", "}}}", "the line is not JSON");
  check("chunk_indices", "chunks", "op is \"chunks\"");
  check("chunk_size", "size", "chunk_size is missing");
  check("64", "0", "chunk_size is 0");
  check("64", "6.5", "chunk_size is 6.5");
  check("70", "\"70\"", "cu_seqlens[1] is \"70\"");
  check("75", "69", "cu_seqlens[2] is 69");
  check("[0,70,75]", "[[0,70],[75]]", "cu_seqlens[1] has 1 entries");
  check("75],\"chunk_size\":64", "2000000000],\"chunk_size\":2", "chunk_indices would have shape");
  CHECK(run_on_text("metadata", "\n").status == 2);
}

TEST_CASE("audit passes SGLang's recorded outputs", "[metadata]") {
  const Run run = run_lockstep({"audit", source_path("property_tests/metadata/data/sglang.jsonl")});
  CHECK(run.status == 0);
  check_contains(run.out, "wrong_cases: 0");
}

TEST_CASE("audit names the query and its wrong keys", "[metadata]") {
  const auto check = [](const std::string& line, int status, const std::string& message) {
    const Run run = run_on_text("audit", line);
    CHECK(run.status == status);
    check_contains(run.out + run.err, message);
  };
  check(kShortWindow, 1, "misses [18]");
  check(kPackedBranches, 1, "misses [24], and sees [20] instead");
  check(replaced(kShortWindow, "[0,5]", "[0,900]"), 1,
        "entries [0, 900) of kv_indices are read, but it has 5");
  check(replaced(replaced(kShortWindow, "[0,2]", "[0,3]"), ":[19,20]", ":[18,19,20,99]"), 0,
        "wrong_queries: 0");
  check(replaced(kShortWindow, "[5]", "[6]"), 2, "seq_lens[0] is 6");
  check(kInput + std::string("}"), 2, "\"out\" is missing");
}

}  // namespace lockstep::test
