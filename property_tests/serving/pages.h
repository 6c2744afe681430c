// The simulator's allocator: req_to_token, pages that requests share, and the window pool.
#pragma once

#include <functional>

#include "property_tests/metadata/batches.h"

namespace lockstep::props::serving {

class Pages {
 public:
  /// Hears of each page that becomes free, and whether it is the window pool's.
  using Released = std::function<void(int, bool)>;

  Pages(const Model& model, int rows, Rng rng, Released released);

  /// Gives a row just the pages for `columns` columns. What it frees stays in req_to_token as leftovers.
  void resize(int row, int columns);
  /// An empty row takes whole pages from the first `columns` of another. Gives the columns that it got.
  int share(int row, int donor, int columns);
  /// Frees the window pool's pages that lie wholly before `column`, where no other row has them.
  void evict_window(int row, int column);

  [[nodiscard]] const Tensor& table() const { return table_; }
  [[nodiscard]] const Tensor& mapping() const { return mapping_; }

 private:
  void append(int row, int page);
  void map(int page, int window_page);
  [[nodiscard]] int window_page(int page) const;
  void unmap(int page);
  int take(std::vector<int>& free);

  int page_size_;
  Rng rng_;
  Released released_;
  Tensor table_, mapping_;
  std::vector<std::vector<int>> rows_;
  std::vector<int> users_, free_, free_window_;
};

}  // namespace lockstep::props::serving
