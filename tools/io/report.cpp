#include "tools/io/report.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

namespace lockstep::io {
namespace {

using Json = nlohmann::ordered_json;

bool is_number(const Cell& cell) {
  return std::holds_alternative<int64_t>(cell) || std::holds_alternative<double>(cell);
}

std::string table_text(const Table& table) {
  std::vector<std::vector<std::string>> lines{table.columns};
  std::vector<size_t> widths(table.columns.size());
  std::vector<bool> numeric(table.columns.size());
  for (const std::vector<Cell>& row : table.rows) {
    lines.emplace_back();
    for (size_t c = 0; c < widths.size(); ++c) {
      lines.back().push_back(to_text(row.at(c)));
      if (is_number(row[c])) numeric[c] = true;
    }
  }
  for (const auto& line : lines) {
    for (size_t c = 0; c < widths.size(); ++c) widths[c] = std::max(widths[c], line[c].size());
  }
  std::string text = table.title + '\n';
  for (const auto& line : lines) {
    for (size_t c = 0; c < widths.size(); ++c) {
      text += numeric[c] ? fmt::format("  {:>{}}", line[c], widths[c])
                         : fmt::format("  {:{}}", line[c], widths[c]);
    }
    text.erase(text.find_last_not_of(' ') + 1) += '\n';
  }
  return text + '\n';
}

Json cell_json(const Cell& cell) {
  if (const auto* flag = std::get_if<bool>(&cell)) return *flag;
  if (const auto* integer = std::get_if<int64_t>(&cell)) return *integer;
  if (const auto* real = std::get_if<double>(&cell); real != nullptr && std::isfinite(*real)) return *real;
  return std::holds_alternative<std::monostate>(cell) ? Json() : Json(to_text(cell));
}

}  // namespace

void Report::add_list(const std::string& name, const std::vector<std::string>& items) {
  if (!items.empty()) facts.push_back({name, fmt::format("{}", fmt::join(items, ", "))});
}

std::string to_text(const Cell& cell) {
  if (const auto* flag = std::get_if<bool>(&cell)) return *flag ? "yes" : "no";
  if (const auto* integer = std::get_if<int64_t>(&cell)) return std::to_string(*integer);
  if (const auto* real = std::get_if<double>(&cell)) {
    const bool whole = std::abs(*real) >= 1e3 && std::abs(*real) < 1e9;
    return whole ? fmt::format("{:.0f}", *real) : fmt::format("{:.4g}", *real);
  }
  const auto* text = std::get_if<std::string>(&cell);
  return text != nullptr ? *text : "-";
}

std::string to_text(const Report& report) {
  std::string text;
  for (const Table& table : report.tables) {
    if (!table.rows.empty()) text += table_text(table);
  }
  for (const Fact& fact : report.facts) text += fmt::format("{}: {}\n", fact.name, to_text(fact.value));
  return text;
}

std::string to_json(const Report& report) {
  Json object = Json::object();
  for (const Fact& fact : report.facts) object[fact.name] = cell_json(fact.value);
  for (const Table& table : report.tables) {
    Json& rows = object[table.title] = Json::array();
    for (const std::vector<Cell>& row : table.rows) {
      Json& entry = rows.emplace_back(Json::object());
      for (size_t c = 0; c < table.columns.size(); ++c) entry[table.columns[c]] = cell_json(row.at(c));
    }
  }
  return object.dump(2, ' ', false, Json::error_handler_t::replace) + '\n';
}

}  // namespace lockstep::io
