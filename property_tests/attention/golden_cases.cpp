// The attention inputs of `golden record`: a case for each variant that a file can hold.
#include "property_tests/attention/draw/draw.h"
#include "property_tests/attention/scenario/call.h"
#include "tools/io/attention/case.h"
#include "tools/io/golden.h"

namespace lockstep::props {
namespace {

constexpr int kPageSize = 16;

/// Keeps a long history small: it repeats a few pages, and brings in new ones as it goes on.
Request repeating_request(uint64_t seed, int keys, int queries) {
  constexpr int kPages = 5;
  Request request = make_request(seed, keys, queries);
  Rng rng(seed);
  for (int first = 0; first < keys; first += kPageSize) {
    const int64_t page = rng.below(1 + kPages * first / keys);
    for (int j = first; j < std::min(first + kPageSize, keys); ++j) request.keys[j] = mix(page, j - first);
  }
  return request;
}

/// A decode over three segments, and a prefill across the edge of a block.
void set_requests(Scenario& s) {
  const HeadShape shape = shape_of(s.layer);
  s.requests = {repeating_request(1, 2 * shape.segment + 37, 1), repeating_request(2, shape.block + 3, 7)};
}

void set_widths(Scenario& s, int key_width, int value_width) {
  s.layer.latent = key_width + value_width > 2 * kMaxHeadSize;
  s.layer.key_width = key_width;
  s.layer.value_width = value_width;
  set_requests(s);
}

void set_types(Scenario& s, DType query, DType cache) {
  s.layer.query_type = query;
  s.layer.cache_type = cache;
  if (cache == DType::e4m3) s.layer.descales = query == DType::e4m3 ? 7 : 6;
}

void set_trees(Scenario& s, Route route, KeyPart part = KeyPart::all) {
  s.route = route;
  s.key_part = part;
  s.requests[0] = repeating_request(1, shape_of(s.layer).segment + 5, 7);
  for (Request& request : s.requests) request.parents = {-1, 0, 0, 1, 2, 3, 5};
}

/// The last segment of the first size, and two of twice that. The second request straddles the next doubling.
void set_far(Scenario& s) {
  const HeadShape shape = shape_of(s.layer);
  const int doubling = 2 * shape.per_size * shape.segment;
  s.requests = {repeating_request(1, 3 * shape.segment + 37, 1), repeating_request(2, 3 * shape.segment, 3)};
  s.requests[0].first_key = doubling - shape.segment;
  s.requests[1].first_key = 2 * doubling - shape.block;
}

/// These forms cannot share pages.
void set_untabled(Scenario& s, KeyForm form) {
  s.layout.form = form;
  s.requests = {make_request(1, 70, 5), make_request(2, 131, 5)};
}

void set_styles(Scenario& s, Style q, Style k, Style v) {
  s.layer.q_style = q;
  s.layer.k_style = k;
  s.layer.v_style = v;
}

using Edit = void (*)(Scenario&);

const std::map<std::string, Edit> edits{
    {"h64", [](Scenario& s) { set_widths(s, 64, 64); }},
    {"h128", [](Scenario& s) { set_widths(s, 128, 128); }},
    {"h192", [](Scenario& s) { set_widths(s, 192, 128); }},
    {"h256", [](Scenario& s) { set_widths(s, 256, 256); }},
    {"mla", [](Scenario& s) { set_widths(s, 64, 512); }},
    {"mla-joined",
     [](Scenario& s) {
       set_widths(s, 64, 512), s.layout.joined = true, set_types(s, DType::bf16, DType::e4m3);
     }},
    {"mla-tree", [](Scenario& s) { set_widths(s, 64, 512), set_trees(s, Route::tails); }},
    {"far", set_far},
    {"mla-far", [](Scenario& s) { set_widths(s, 64, 512), set_far(s); }},
    {"padded-head", [](Scenario& s) { set_widths(s, 88, 40); }},
    {"fp16", [](Scenario& s) { set_types(s, DType::f16, DType::f16); }},
    {"bf16-fp8", [](Scenario& s) { set_types(s, DType::bf16, DType::e4m3); }},
    {"fp16-fp8", [](Scenario& s) { set_types(s, DType::f16, DType::e4m3); }},
    {"fp8", [](Scenario& s) { set_types(s, DType::e4m3, DType::e4m3); }},
    {"mha", [](Scenario& s) { s.layer.kv_heads = 2, s.layer.group = 1; }},
    {"gqa-5", [](Scenario& s) { s.layer.kv_heads = 2, s.layer.group = 5; }},
    {"gqa-7", [](Scenario& s) { s.layer.group = 7; }},
    {"prefill",
     [](Scenario& s) { s.requests = {repeating_request(3, 150, 150), repeating_request(4, 1100, 100)}; }},
    {"bidirectional", [](Scenario& s) { s.layer.causal = false; }},
    {"cross", [](Scenario& s) { s.layer.causal = false, s.requests[1] = make_request(2, 9, 20); }},
    {"window", [](Scenario& s) { s.layer.left = 100; }},
    {"two-sided", [](Scenario& s) { s.layer.causal = false, s.layer.left = 40, s.layer.right = 3; }},
    {"local", [](Scenario& s) { s.layer.chunk = 1100, s.requests[1] = repeating_request(2, 1103, 7); }},
    {"tree", [](Scenario& s) { set_trees(s, Route::tails); }},
    {"tree-window", [](Scenario& s) { set_trees(s, Route::tails), s.layer.left = 3; }},
    {"cascade-listed", [](Scenario& s) { set_trees(s, Route::tails, KeyPart::listed); }},
    {"cascade-tail", [](Scenario& s) { set_trees(s, Route::tails, KeyPart::tail); }},
    {"tree-mask", [](Scenario& s) { set_trees(s, Route::tree_mask), s.layer.left = 200; }},
    {"mask", [](Scenario& s) { s.route = Route::any_mask; }},
    {"scale", [](Scenario& s) { s.layer.scale = -0.7; }},
    {"softcap", [](Scenario& s) { s.layer.softcap = 2.5; }},
    {"sinks", [](Scenario& s) { s.layer.sinks = DType::bf16; }},
    {"temperature", [](Scenario& s) { s.layer.temperature_len = 17; }},
    {"dense",
     [](Scenario& s) {
       set_untabled(s, KeyForm::dense), s.layout.batched = s.layout.leftpad = s.layout.batch_index = true;
     }},
    {"packed", [](Scenario& s) { set_untabled(s, KeyForm::packed); }},
    {"csr-window",
     [](Scenario& s) {
       s.layout.form = KeyForm::csr, s.layout.page_size = 1, s.layout.trimmed = true, s.layer.left = 1200;
     }},
    {"odd-pages",
     [](Scenario& s) {
       s.layout.page_size = 7, s.layout.int64 = true, s.requests[0] = make_request(1, 30, 1);
     }},
    {"query-offsets", [](Scenario& s) { s.requests[0].shift = -1000, s.requests[1].shift = -60; }},
    {"empty",
     [](Scenario& s) { s.requests = {make_request(1, 0, 1), make_request(2, 5, 0), make_request(3, 2, 4)}; }},
    {"splits", [](Scenario& s) { s.schedule.num_splits = 3; }},
    // A change in the last bit of an fp32 step shows in one fp16 output of about ten thousand.
    {"many-outputs",
     [](Scenario& s) {
       set_types(s, DType::f16, DType::f16), set_widths(s, 8, 256);
       s.layer.group = 16, s.layer.sinks = DType::f32, s.layer.descales = 4;
       s.requests = {make_request(1, 70, 64)};
     }},
    {"awkward-mixed", [](Scenario& s) { set_styles(s, Style::mixed, Style::mixed, Style::mixed); }},
    {"awkward-huge", [](Scenario& s) { set_styles(s, Style::huge, Style::huge, Style::huge); }},
    {"awkward-negative",
     [](Scenario& s) { set_styles(s, Style::positive, Style::negative, Style::uneven), s.layer.scale = 40; }},
    {"awkward-subnormal", [](Scenario& s) { set_styles(s, Style::small, Style::small, Style::subnormal); }},
    {"awkward-fp16",
     [](Scenario& s) {
       set_styles(s, Style::uneven, Style::mixed, Style::subnormal), set_types(s, DType::f16, DType::f16);
     }},
};

io::Cases attention_cases() {
  io::Cases cases;
  for (const auto& [name, edit] : edits) {
    Scenario scenario{.layer = {.group = 4},
                      .layout = {.page_size = kPageSize, .filler = Filler::nan, .shared_pages = true}};
    set_requests(scenario);
    edit(scenario);
    cases["attention-" + name] = io::attention_case(make_call(scenario).args);
  }
  return cases;
}

const Registered<io::GoldenSource> entry{{"attention", attention_cases}};

}  // namespace
}  // namespace lockstep::props
