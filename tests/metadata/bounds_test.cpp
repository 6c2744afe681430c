// Batches on both sides of each bound and layout that decide whether the GPU takes its shortcut.
#include "metadata/error.h"
#include "tests/metadata/support.h"

namespace lockstep::test {
namespace {

constexpr int kContext = 1040, kLongest = 1030;

/// Two requests, of 7 tokens and kLongest.
Fields pair_in(const char* mode, Fields changes = {}) {
  return with(one_request(mode, 1,
                          {{"req_to_token", matrix_of({run_of(2000, kContext), run_of(16, kContext)})},
                           {"context_len", kContext},
                           {"req_pool_indices", index_tensor({1, 0})},
                           {"seq_lens", index_tensor({7, kLongest})},
                           {"speculative_num_steps", 3},
                           {"speculative_num_draft_tokens", 4}}),
              std::move(changes));
}

Fields::value_type second(const char* name, int64_t first, int64_t value) {
  return {name, index_tensor({first, value})};
}

/// Runs with buffers that suit `sized`, and tells whether the batch was valid. If so the buffers must equal
/// the CPU's, and if not they must be untouched.
bool is_accepted(Device device, const Fields& sized, const Fields& changes = {}) {
  Fields expected = with(sized, changes);
  std::vector<const char*> outputs;
  for (OutputLayout output : transform_layout("fa_metadata", sized).outputs) {
    if (!output.present) continue;
    output.fill = -5;
    expected.try_emplace(output.name, allocate_output(output, Device::cpu));
    outputs.push_back(output.name);
  }
  Fields placed = expected;
  for (const char* name : outputs) placed[name] = tensor_field(expected, name).clone();
  placed = to_device(device, placed);
  try {
    const ErrorFlag flag(device);
    run_transform("fa_metadata", placed, flag);
    flag.check();
  } catch (const InputError&) {
    for (const char* name : outputs) CHECK(values_of(placed, name) == values_of(expected, name));
    return false;
  }
  run_transform("fa_metadata", expected);
  for (const char* name : outputs) CHECK(values_of(placed, name) == values_of(expected, name));
  return true;
}

}  // namespace

DEVICE_TEST_CASE("lengths are valid up to the buffer or the context, and no further", "[metadata]") {
  struct Limits {
    Fields batch;
    int least, added;
  };
  const Fields step{{"is_draft_decode", 1}, {"speculative_step_id", 1}};
  for (const auto& [batch, least, added] :
       {Limits{pair_in("DECODE"), 1, 0}, Limits{pair_in("IDLE"), 0, 0},
        Limits{pair_in("TARGET_VERIFY"), 0, 4}, Limits{pair_in("DECODE", step), 0, 2},
        Limits{pair_in("DRAFT_EXTEND_V2"), 4, 0}}) {
    const auto check = [&, least = least](const Fields& sized, int64_t most) {
      for (const int64_t length : Values{least - 1, least, 512, most, most + 1, INT32_MAX, (1LL << 32) + 9}) {
        CAPTURE(length, most);
        CHECK(is_accepted(device, sized, {second("seq_lens", 7, length)}) ==
              (least <= length && length <= most));
      }
    };
    check(batch, kLongest);
    check(with(batch, {{"page_size", 4}}), round_up(kLongest + added, 4) - added);
    check(with(batch, {{"max_bs", 3}}), kContext - added);
    check(with(batch, {{"full_to_swa_index_mapping", index_tensor(run_of(100, 4000))}}), kLongest);
  }
}

DEVICE_TEST_CASE("new tokens must fit a real request, and a graph", "[metadata]") {
  const auto accepts = [&](const Fields& changes, int64_t length, int64_t queries, int64_t prefix) {
    const Fields sized = with(pair_in("DRAFT_EXTEND", {second("extend_seq_lens", 2, 2)}), changes);
    return is_accepted(device, sized,
                       {second("seq_lens", 7, length), second("extend_seq_lens", 2, queries),
                        second("extend_prefix_lens", 5, prefix)});
  };
  CHECK(accepts({}, 9, 9, 0));
  CHECK_FALSE(accepts({}, 9, 10, -1));
  CHECK_FALSE(accepts({}, 9, 0, 9));
  CHECK_FALSE(accepts({}, 9, 3, 5));
  CHECK(accepts({{"max_bs", 2}}, 9, 4, 5));
  CHECK_FALSE(accepts({{"max_bs", 2}}, 9, 5, 4));
  for (const Field& one : {Field(1), Field(index_tensor({1}))}) {
    CHECK(accepts({{"max_bs", 2}, {"raw_bs", one}}, 1, 4, 0));
    CHECK(accepts({{"raw_bs", one}}, 1, 5000, 0));
    CHECK_FALSE(accepts({{"raw_bs", one}}, 1, INT32_MAX, 0));
  }
}

DEVICE_TEST_CASE("request indices and the number of real requests have bounds", "[metadata]") {
  const Fields batch = pair_in("DECODE");
  for (const int64_t value : Values{-1, 0, 1, 2, 3, 1LL << 32}) {
    CAPTURE(value);
    CHECK(is_accepted(device, batch, {second("req_pool_indices", 0, value)}) == (value == 0 || value == 1));
    CHECK(is_accepted(device, batch, {{"raw_bs", index_tensor({value})}}) == (value >= 0 && value <= 2));
  }
}

DEVICE_TEST_CASE("a bad slot in a full tile is named, unless it is a leftover", "[metadata]") {
  const auto run = [&](int row, int64_t slot, const Fields& changes) {
    std::vector<Values> rows(2, run_of(16, kContext));
    rows[row][600] = slot;
    Fields batch = with(pair_in("DECODE", {{"num_slots", 3000}}), changes);
    allocate_outputs("fa_metadata", batch, Device::cpu);
    const Fields placed = to_device(device, with(batch, {{"req_to_token", matrix_of(rows)}}));
    const ErrorFlag flag(device);
    run_transform("fa_metadata", placed, flag);
    flag.check();
  };
  Values mapping = run_of(100, 2000);
  mapping[1999] = -1;
  const Fields mapped{{"full_to_swa_index_mapping", index_tensor(mapping)}};
  for (const auto& [slot, changes] : {std::pair{-1, Fields{}}, {3000, {}}, {2000, mapped}, {1999, mapped}}) {
    CHECK_NOTHROW(run(1, slot, changes));
    check_refused([&, slot = slot, &changes = changes] { run(0, slot, changes); },
                  fmt::format("req_to_token[0][600] is {}", slot));
  }
}

DEVICE_TEST_CASE("any size and layout of a plain batch gives the same metadata", "[metadata]") {
  for (const int size : {511, 512, 513}) {
    const Fields many = pair_in("DECODE", {{"req_pool_indices", index_tensor(Values(size, 1))},
                                           {"seq_lens", index_tensor(run_of(100, size))}});
    CHECK(is_accepted(device, many));
  }
  CHECK(is_accepted(device, pair_in("DECODE", {{"is_draft_decode", 1}})));
  CHECK(is_accepted(device, pair_in("DECODE"),
                    {{"metadata.page_table", Tensor::zeros(DType::i64, {2, kContext})}}));

  Fields strided = pair_in("DECODE", {{"seq_lens", index_tensor({7, 3, 9, 3})}});
  strided = to_device(device, strided);
  auto& lengths = std::get<Tensor>(strided.at("seq_lens"));
  lengths.shape[0] = lengths.strides[0] = 2;
  allocate_outputs("fa_metadata", strided, device);
  const ErrorFlag flag(device);
  run_transform("fa_metadata", strided, flag);
  flag.check();
  CHECK(values_of(strided, "metadata.cu_seqlens_k") == Values{0, 7, 16});
}

}  // namespace lockstep::test
