#include "gpu/metadata/shortcut.h"

#include <algorithm>

namespace lockstep::gpu::metadata {
namespace {

/// Narrows a rule's views, and as a team notes a failure. Either clears `suits`.
struct Probe {
  int step = 0;
  bool suits = true;

  void report(const rules::Violation& /*violation*/) { suits = false; }
  void need(const rules::Output& output, int64_t rows, int64_t columns) {
    if (output && output.shortage(rows, columns).cause != rules::Cause::none) suits = false;
  }

  unsigned stride(int64_t value) {
    if (value < 0 || value > rules::kMaxInt) suits = false;
    return static_cast<unsigned>(value);
  }
  Shortcut::List list(const rules::Input& input) {
    if (!input) return {};
    if (input.rows > 1 && input.stride != 1) suits = false;
    return {static_cast<const unsigned*>(input.data), input.wide ? 1U : 0U};
  }
  Shortcut::Target target(const rules::Output& output) {
    if (output.wide) suits = false;
    return {static_cast<int*>(output.data), stride(output.step_stride), stride(output.row_stride)};
  }
};

}  // namespace

std::optional<Shortcut> Shortcut::of(const rules::FlashMain& rule) {
  const rules::Batch& batch = rule.batch;
  const rules::Requests& requests = batch.requests;
  const rules::Record& main = rule.main;
  const auto keys = static_cast<int>(
      std::min<int64_t>(requests.context, int64_t{main.page_table.columns} * requests.page.value()));
  const int queries = std::min(batch.most_queries(), std::max(keys, batch.fixed_queries()));

  // Outputs that suffice for the largest batch within the bounds suffice for any.
  const int length = keys - batch.added(0);
  Probe probe;
  rule.need(probe, {.queries = {int64_t{batch.size()} * queries},
                    .spans = {int64_t{batch.size()} * length, length}});

  const Shortcut shortcut{.indices = probe.list(requests.indices),
                          .lengths = probe.list(batch.seq_lens),
                          .real_size = probe.list(requests.real.held),
                          .queries = probe.list(batch.extend_lens),
                          .prefixes = probe.list(batch.prefix_lens),
                          .fixed_real_size = static_cast<unsigned>(requests.real.value),
                          .fixed_queries = static_cast<unsigned>(batch.fixed_queries()),
                          .table_rows = static_cast<unsigned>(requests.req_to_token.rows),
                          .least_length = static_cast<unsigned>(batch.least_length()),
                          .most_keys = static_cast<unsigned>(keys),
                          .most_queries = static_cast<unsigned>(queries),
                          .added = static_cast<unsigned>(batch.added(0)),
                          .extends = batch.extends(),
                          .counts_padding = rule.counts_padding(),
                          .size = Divisor(batch.size()),
                          .req_to_token = static_cast<const int*>(requests.req_to_token.data),
                          .table_stride = probe.stride(requests.req_to_token.stride),
                          .page_table = probe.target(main.page_table),
                          .swa_page_table = probe.target(rule.swa_page_table),
                          .to_page = requests.into(rules::Pool::full, requests.page),
                          .to_window_page = requests.into(rules::Pool::window, requests.page),
                          .cache_seqlens = probe.target(main.cache_seqlens),
                          .cu_seqlens_q = probe.target(main.cu_seqlens_q),
                          .cu_seqlens_k = probe.target(main.cu_seqlens_k),
                          .max_seq_len_q = probe.target(main.max_seq_len_q),
                          .max_seq_len_k = probe.target(rule.max_seq_len_k),
                          .encoder_max_seq_len_k = probe.target(rule.encoder_max_seq_len_k)};
  return probe.suits ? std::optional(shortcut) : std::nullopt;
}

}  // namespace lockstep::gpu::metadata
