#include "property_tests/serving/pages.h"

#include <numeric>

namespace lockstep::props::serving {

Pages::Pages(const Model& model, int rows, Rng rng, Released released)
    : page_size_(model.page_size),
      rng_(rng),
      released_(std::move(released)),
      table_(Tensor::zeros(DType::i32, {rows, model.context})),
      mapping_(Tensor::zeros(DType::i64, {pool_slots(model, rows) + 1})),
      rows_(rows),
      users_(pool_slots(model, rows) / page_size_),
      free_(users_.size() - 1) {
  std::iota(free_.begin(), free_.end(), 1);
  free_window_ = free_;
  mapping_.as<int64_t>()[mapping_.shape[0] - 1] = -1;
}

int Pages::take(std::vector<int>& free) {
  // Often a page that was freed lately, so that stale metadata would find another request's tokens.
  if (rng_.below(2) == 0) std::swap(free.back(), free[rng_.below(std::ssize(free))]);
  const int page = free.back();
  free.pop_back();
  return page;
}

void Pages::map(int page, int window_page) {
  int64_t* slots = mapping_.as<int64_t>() + int64_t{page} * page_size_;
  for (int i = 0; i < page_size_; ++i) slots[i] = window_page == 0 ? 0 : window_page * page_size_ + i;
}

int Pages::window_page(int page) const {
  return static_cast<int>(mapping_.as<int64_t>()[int64_t{page} * page_size_] / page_size_);
}

void Pages::unmap(int page) {
  if (window_page(page) == 0) return;
  free_window_.push_back(window_page(page));
  released_(window_page(page), true);
  map(page, 0);
}

void Pages::append(int row, int page) {
  const int64_t first = std::ssize(rows_[row]) * page_size_;
  int32_t* slots = table_.as<int32_t>() + row * table_.shape[1] + first;
  std::iota(slots, slots + std::min<int64_t>(page_size_, table_.shape[1] - first), page * page_size_);
  rows_[row].push_back(page);
  ++users_[page];
}

void Pages::resize(int row, int columns) {
  std::vector<int>& pages = rows_[row];
  const int wanted = ceil_div(columns, page_size_);
  while (std::ssize(pages) < wanted) {
    append(row, take(free_));
    map(pages.back(), take(free_window_));
  }
  for (; std::ssize(pages) > wanted; pages.pop_back()) {
    if (--users_[pages.back()] > 0) continue;
    free_.push_back(pages.back());
    released_(pages.back(), false);
    unmap(pages.back());
  }
}

int Pages::share(int row, int donor, int columns) {
  for (int i = 0; i < columns / page_size_ && window_page(rows_[donor][i]) != 0; ++i)
    append(row, rows_[donor][i]);
  return static_cast<int>(rows_[row].size()) * page_size_;
}

void Pages::evict_window(int row, int column) {
  for (int i = 0; i < column / page_size_; ++i) {
    if (users_[rows_[row][i]] == 1) unmap(rows_[row][i]);
  }
}

}  // namespace lockstep::props::serving
