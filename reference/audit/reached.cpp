#include "reference/audit/reached.h"

#include <fmt/core.h>

#include <utility>

namespace lockstep::audit {
namespace {

const Tensor& array_of(const Fields& fields, const std::string& name, int rank) {
  const Tensor& tensor = tensor_field(fields, name);
  if (!tensor) throw Unreachable(fmt::format("{} is missing", name));
  if (tensor.rank() != rank) throw Unreachable(fmt::format("{} has shape {}", name, to_string(tensor.shape)));
  return tensor;
}

Slots last_axis(const Tensor& tensor, const std::string& name, int64_t begin, int64_t end) {
  if (begin < 0 || end < begin || end > tensor.shape[-1]) {
    throw Unreachable(
        fmt::format("entries [{}, {}) of {} are read, but it has {}", begin, end, name, tensor.shape[-1]));
  }
  Slots values = index_values(tensor.slice(-1, begin, end));
  if (!std::ranges::all_of(values, [](int64_t value) { return std::in_range<int32_t>(value >> 8); })) {
    throw Unreachable(fmt::format("{} holds a value that no index can have", name));
  }
  return values;
}

/// The arrays that one call of the paged kernel takes.
struct Pass {
  std::string starts, lengths, table;
  int64_t page_size = 1;
  bool causal = false;
  int64_t window = -1;
  std::string leftpad;
  /// With no swa_page_table, SGLang sends the entries of the plain table through the mapping.
  bool maps_entries = false;
};

Pass record_pass(const std::string& record, int64_t page_size) {
  return {
      record + "cu_seqlens_q", record + "cache_seqlens_int32", record + "page_table", page_size, false, -1,
      record + "cache_leftpad"};
}

/// The mask is aligned to the last key.
Slots run_pass(const GroundTruth& truth, const Metadata& metadata, const Pass& pass, QueryId query) {
  const auto [sequence, index, count] = metadata.member(pass.starts, query.token);
  const int64_t keys = metadata.at(pass.lengths, sequence);
  const int64_t position = keys - count + index;
  int64_t begin = metadata.has(pass.leftpad) ? metadata.at(pass.leftpad, sequence) : 0;
  if (pass.window >= 0) begin = std::max(begin, position - pass.window);
  const int64_t end = pass.causal || pass.window >= 0 ? position + 1 : keys;
  if (end <= begin) return {};
  const int64_t first_page = begin < 0 ? -1 : begin / pass.page_size;
  Slots pages = metadata.row(pass.table, sequence, first_page, ceil_div(end, pass.page_size));
  if (pass.maps_entries) pages = truth.in_pool(std::move(pages), LayerType::window);
  if (pass.page_size == 1) return pages;
  Slots slots;
  for (int64_t j = begin; j < end; ++j) {
    slots.push_back(pages[j / pass.page_size - first_page] * pass.page_size + j % pass.page_size);
  }
  return slots;
}

}  // namespace

Slots Metadata::part(const std::string& name, int64_t begin, int64_t end) const {
  return last_axis(array_of(fields_, name, 1), name, begin, end);
}

Slots Metadata::row(const std::string& name, int64_t row, int64_t begin, int64_t end) const {
  const Tensor& matrix = array_of(fields_, name, 2);
  if (row >= matrix.shape[0])
    throw Unreachable(fmt::format("row {} of {} is read, but it has {}", row, name, matrix.shape[0]));
  return last_axis(matrix.slice(0, row, row + 1), name, begin, end);
}

Metadata::Member Metadata::member(const std::string& offsets, int64_t token) const {
  const Slots starts = part(offsets, 0, array_of(fields_, offsets, 1).shape[0]);
  for (int64_t i = 0; i + 1 < std::ssize(starts); ++i) {
    if (starts[i] <= token && token < starts[i + 1]) return {i, token - starts[i], starts[i + 1] - starts[i]};
  }
  throw Unreachable(fmt::format("{} gives query {} to no sequence", offsets, token));
}

Slots reach_by_flash(const GroundTruth& truth, const Metadata& metadata, QueryId query, LayerType layer) {
  const auto run = [&](const Pass& pass) {
    return truth.without_copies(run_pass(truth, metadata, pass, query), query, layer);
  };
  const int64_t page_size = truth.page_size;
  if (layer == LayerType::cross) {
    return run(
        {"metadata.cu_seqlens_q", "metadata.encoder_lens_int32", "metadata.encoder_page_table", page_size});
  }
  if (const std::string local = "metadata.local_attn_metadata.local_";
      layer == LayerType::local && metadata.has(local + "seqused_k")) {
    return run({local + "query_start_loc", local + "seqused_k", local + "block_table",
                truth.is_tree || truth.has_encoder ? 1 : page_size, true});
  }
  const int64_t window = layer == LayerType::window ? truth.window : -1;
  if (Pass whole = record_pass("metadata.swa_spec_metadata.", 1); window >= 0 && metadata.has(whole.table)) {
    whole.window = window;
    return run(whole);
  }
  Pass main = record_pass("metadata.", page_size);
  main.causal = !truth.is_tree;
  main.window = window;
  if (layer != LayerType::full) {
    main.maps_entries = !metadata.has("metadata.swa_page_table");
    if (!main.maps_entries) main.table = "metadata.swa_page_table";
  }
  Slots slots = run(main);
  if (!truth.is_tree) return slots;
  Pass expand = record_pass("metadata_expand.", truth.verifies ? 1 : page_size);
  expand.window = window;
  std::ranges::copy(run(expand), std::back_inserter(slots));
  return slots;
}

Slots reach_by_triton(const GroundTruth& truth, const Metadata& metadata, QueryId query, LayerType layer) {
  const std::string list = layer == LayerType::window ? "window_kv_" : "kv_";
  const auto listed = [&](int64_t row) {
    return metadata.part(list + "indices", metadata.at(list + "indptr", row),
                         metadata.at(list + "indptr", row + 1));
  };
  if (!truth.extends && !truth.verifies) return listed(query.token);
  // The extend kernel reads the new tokens from its own arrays, and applies the window to the joined list.
  const auto [b, index, count] = metadata.member("qo_indptr", query.token);
  if (b != query.request || count != truth.query_count(query.request)) {
    throw Unreachable(fmt::format("qo_indptr gives the query to request {}, with {} queries", b, count));
  }
  Slots slots = listed(b);
  const int64_t cached = truth.length(query.request) - (truth.extends ? count : 0);
  if (truth.verifies) {
    const int64_t offset = layer == LayerType::window ? metadata.at("window_kv_offsets", b) : 0;
    const int64_t block = metadata.at("mask_indptr", b + 1) - metadata.at("mask_indptr", b);
    if (offset + std::ssize(slots) != cached || block != count * (cached + count) ||
        metadata.at("mask_indptr", 0) != 0) {
      throw Unreachable(
          fmt::format("the mask is read as {} entries in rows of {} + {} + {}, but its rows have {}", block,
                      offset, slots.size(), count, cached + count));
    }
  }
  std::ranges::copy(truth.in_pool(truth.tokens(query.request, cached, cached + index + 1), layer),
                    std::back_inserter(slots));
  if (layer == LayerType::window)
    slots.erase(slots.begin(), slots.end() - std::min(std::ssize(slots), truth.window + 1));
  return slots;
}

}  // namespace lockstep::audit
