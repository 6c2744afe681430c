// The index tensors and the mask of a call.
#include <numeric>

#include "property_tests/attention/scenario/call.h"
#include "property_tests/attention/scenario/sight.h"

namespace lockstep::props {
namespace {

using List = std::vector<int64_t>;

List running_total(const List& sizes) {
  List totals(sizes.size() + 1);
  std::partial_sum(sizes.begin(), sizes.end(), totals.begin() + 1);
  return totals;
}

bool any_nonzero(const List& values) {
  return std::ranges::any_of(values, [](int64_t value) { return value != 0; });
}

class MetadataWriter {
 public:
  explicit MetadataWriter(Call& call)
      : scenario_(call.scenario), layout_(scenario_.layout), placement_(call.placement), args_(call.args) {}

  void write() {
    if (args_.q.rank() == 3)
      args_.cu_seqlens_q = list(running_total(each([](auto& r, auto&) { return r.queries.size(); })));
    write_lengths();
    write_offsets();
    if (layout_.form == KeyForm::paged) write_table();
    if (layout_.form == KeyForm::csr) write_indices();
    if (layout_.form == KeyForm::dense && layout_.batch_index) {
      args_.cache_batch_idx =
          list(each([&](auto&, auto& placed) { return placed.columns[0] / placement_.page_size; }));
    }
    if (scenario_.route == Route::tails) write_tails();
    if (scenario_.has_mask()) write_mask();
  }

 private:
  template <class F>
  [[nodiscard]] List each(F value_of) const {
    List values;
    for (size_t b = 0; b < scenario_.requests.size(); ++b)
      values.push_back(value_of(scenario_.requests[b], placement_.requests[b]));
    return values;
  }

  /// Short rows, and the gaps between strided rows, hold `spare`.
  [[nodiscard]] Tensor matrix(const std::vector<List>& rows, int64_t spare) const {
    int64_t width = 1;
    for (const List& row : rows) width = std::max(width, std::ssize(row));
    const int64_t stride = width + (layout_.strided ? 1 : 0);
    List values(rows.size() * stride, spare);
    for (size_t i = 0; i < rows.size(); ++i) std::ranges::copy(rows[i], values.begin() + i * stride);
    return indices(values).reshape({std::ssize(rows), stride}).slice(1, 0, width);
  }

  [[nodiscard]] Tensor list(const List& values) const {
    if (!layout_.strided) return indices(values);
    List spread(2 * values.size(), -1);
    for (size_t i = 0; i < values.size(); ++i) spread[2 * i] = values[i];
    Tensor tensor = indices(spread).slice(0, 0, std::ssize(values));
    tensor.strides[0] = 2;
    return tensor;
  }

  [[nodiscard]] Tensor indices(const List& values) const {
    return layout_.int64 ? Tensor::of(DType::i64, values)
                         : Tensor::of(DType::i32, std::vector<int32_t>(values.begin(), values.end()));
  }

  /// The entry for a page, or a slot if `size` is 1, that starts at `slot`.
  [[nodiscard]] int64_t entry(int64_t slot, int64_t size) const {
    const auto first = placement_.slots.begin() + slot;
    const bool wild =
        layout_.wild_entries && std::all_of(first, first + size, [](Token key) { return key == kUnused; });
    if (!wild) return slot / size;
    return layout_.seed % 2 == 0 ? -1 : INT32_MAX;
  }

  [[nodiscard]] int64_t spare_entry(int64_t size) const {
    return entry(int64_t{placement_.blank_page} * placement_.page_size, size);
  }

  void write_lengths() {
    const List lengths = each([](auto&, auto& placed) { return placed.leftpad + placed.listed; });
    const List columns = each([](auto&, auto& placed) { return placed.columns.size(); });
    if (layout_.form == KeyForm::paged || lengths != columns) args_.cache_seqlens = list(lengths);
    if (layout_.form == KeyForm::packed) args_.cu_seqlens_k = list(running_total(columns));
    if (layout_.form == KeyForm::csr) args_.kv_indptr = list(running_total(columns));
    if (layout_.leftpad) args_.cache_leftpad = list(each([](auto&, auto& placed) { return placed.leftpad; }));
  }

  void write_offsets() {
    const List key_offsets = each([](auto& r, auto& placed) { return r.first_key + placed.dropped; });
    if (any_nonzero(key_offsets)) args_.key_offsets = list(key_offsets);
    if (any_nonzero(each([](auto& r, auto&) { return r.shift; }))) {
      args_.query_offsets = list(each([](auto& r, auto&) { return r.first_query(); }));
    }
  }

  void write_table() {
    const int64_t size = placement_.page_size;
    const size_t batch = scenario_.requests.size();
    List row_of(batch + (layout_.batch_index ? 2 : 0));
    std::iota(row_of.begin(), row_of.end(), 0);
    if (layout_.batch_index) {
      Rng(layout_.seed).shuffle(row_of);
      args_.cache_batch_idx = list({row_of.begin(), row_of.begin() + batch});
    }
    std::vector<List> rows(row_of.size());
    for (size_t b = 0; b < batch; ++b) {
      const List& columns = placement_.requests[b].columns;
      for (size_t c = 0; c < columns.size(); c += size) rows[row_of[b]].push_back(entry(columns[c], size));
    }
    args_.page_table = matrix(rows, spare_entry(size));
  }

  void write_indices() {
    List slots;
    for (const PlacedRequest& placed : placement_.requests) {
      for (const int64_t slot : placed.columns) slots.push_back(entry(slot, 1));
    }
    args_.kv_indices = list(slots);
  }

  void write_tails() {
    std::vector<List> rows;
    for (size_t b = 0; b < scenario_.requests.size(); ++b) {
      const Request& request = scenario_.requests[b];
      for (int i = 0; i < std::ssize(request.queries); ++i) {
        List& row = rows.emplace_back();
        for (const int node : path_to(request, i))
          row.push_back(entry(placement_.requests[b].slot_of(node), 1));
      }
    }
    if (args_.q.rank() == 3) rows.resize(args_.q.shape[0]);
    List lengths;
    for (const List& row : rows) lengths.push_back(std::ssize(row));
    args_.tail_slots = matrix(rows, spare_entry(1));
    args_.tail_lens = list(lengths);
  }

  void write_mask() {
    std::vector<uint8_t> mask;
    List starts{0};
    for (const Request& request : scenario_.requests) {
      for (int i = 0; i < std::ssize(request.queries); ++i) {
        const std::vector<uint8_t> row = mask_row(scenario_, request, i);
        mask.resize(mask.size() + request.first_key, 1);
        mask.insert(mask.end(), row.begin(), row.end());
      }
      starts.push_back(std::ssize(mask));
    }
    args_.custom_mask = Tensor::of(DType::u8, mask);
    args_.mask_indptr = list(starts);
  }

  const Scenario& scenario_;
  const Layout& layout_;
  const Placement& placement_;
  AttentionArgs& args_;
};

}  // namespace

void add_metadata(Call& call) { MetadataWriter(call).write(); }

}  // namespace lockstep::props
