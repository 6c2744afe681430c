// How often each variant of a property, and each pair of them, was drawn.
#include "tools/cli/check/results.h"

namespace lockstep::cli {
namespace {

class Coverage {
 public:
  explicit Coverage(const PropertyResult& result) : result_(result), names_(result.property.variants) {
    for (const auto& [pair, count] : result.outcome.drawn) {
      if (pair.first == pair.second && std::ranges::count(names_, pair.first) == 0)
        names_.push_back(pair.first);
    }
  }

  /// Several variants to a line.
  [[nodiscard]] io::Table singles(size_t per_row) const {
    io::Table table{"variants of " + result_.property.name};
    const size_t rows = ceil_div(names_.size(), per_row);
    table.rows.assign(rows, std::vector<io::Cell>(2 * ceil_div(names_.size(), rows), std::string()));
    for (size_t i = 0; i < names_.size(); ++i) {
      if (i % rows == 0) table.columns.insert(table.columns.end(), {"variant", "cases"});
      table.rows[i % rows][i / rows * 2] = names_[i];
      table.rows[i % rows][i / rows * 2 + 1] = count(i, i);
    }
    return table;
  }

  [[nodiscard]] io::Table pair_list() const {
    io::Table table{"pairs of " + result_.property.name, {"first", "second", "cases"}};
    for (size_t i = 0; i < names_.size(); ++i) {
      for (size_t j = 0; j < i; ++j) {
        if (valid(i, j)) table.rows.push_back({names_[j], names_[i], count(i, j)});
      }
    }
    return table;
  }

  [[nodiscard]] io::Table pair_matrix() const {
    io::Table table{"pairs of " + result_.property.name + " (-: they cannot combine)", {"", "variant"}};
    for (size_t i = 0; i < names_.size(); ++i) {
      if (i > 0) table.columns.push_back(std::to_string(i));
      std::vector<io::Cell> row{static_cast<int64_t>(i + 1), names_[i]};
      row.resize(i + 2);
      for (size_t j = 0; j < i; ++j) {
        if (valid(i, j)) row[j + 2] = count(i, j);
      }
      row.resize(names_.size() + 1, std::string());
      table.rows.push_back(row);
    }
    return table;
  }

 private:
  [[nodiscard]] int64_t count(size_t i, size_t j) const {
    const auto found = result_.outcome.drawn.find(std::minmax(names_[i], names_[j]));
    return found == result_.outcome.drawn.end() ? 0 : found->second;
  }
  [[nodiscard]] bool valid(size_t i, size_t j) const {
    return result_.property.can_combine(names_[i], names_[j]);
  }

  const PropertyResult& result_;
  std::vector<std::string> names_;
};

std::string summary_of(const io::Table& pairs) {
  const auto cases = [](const std::vector<io::Cell>& row) { return std::get<int64_t>(row[2]); };
  const auto drawn = std::ranges::count_if(pairs.rows, [&](const auto& row) { return cases(row) > 0; });
  const std::vector<io::Cell>& rarest = *std::ranges::min_element(pairs.rows, {}, cases);
  return fmt::format("{} of {} valid pairs; the rarest, {} with {}, in {} cases", drawn, pairs.rows.size(),
                     io::to_text(rarest[0]), io::to_text(rarest[1]), cases(rarest));
}

}  // namespace

void add_coverage(const PropertyResult& result, bool json, bool all_pairs, io::Report& report) {
  if (result.outcome.drawn.empty() || result.outcome.failure) return;
  const Coverage coverage(result);
  report.tables.push_back(coverage.singles(json ? 1 : 4));
  if (result.property.can_combine == nullptr) return;
  const io::Table pairs = coverage.pair_list();
  if (json || all_pairs) report.tables.push_back(json ? pairs : coverage.pair_matrix());
  if (!pairs.rows.empty()) report.facts.push_back({"drawn by " + result.property.name, summary_of(pairs)});
}

}  // namespace lockstep::cli
