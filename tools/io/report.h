// What a command found, in one form that prints as text or as JSON.
#pragma once

#include <cstdint>
#include <string>
#include <variant>
#include <vector>

namespace lockstep::io {

/// An empty cell prints as "-", or as null. Text shows a double to four significant digits.
using Cell = std::variant<std::monostate, bool, int64_t, double, std::string>;

/// In JSON, a list of objects under the title, with the columns as keys.
struct Table {
  std::string title;
  std::vector<std::string> columns;
  std::vector<std::vector<Cell>> rows;
};

struct Fact {
  std::string name;
  Cell value;
};

/// Text has the tables, then a "name: value" line for each fact. JSON is one object.
struct Report {
  std::vector<Fact> facts;
  std::vector<Table> tables;

  /// Adds a fact that lists the items, if there are any.
  void add_list(const std::string& name, const std::vector<std::string>& items);
};

std::string to_text(const Cell& cell);
std::string to_text(const Report& report);
std::string to_json(const Report& report);

}  // namespace lockstep::io
