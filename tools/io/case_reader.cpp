#include "tools/io/case_reader.h"

#include <charconv>
#include <cmath>

#include "metadata/error.h"

namespace lockstep::io {
namespace {

std::string_view trimmed(std::string_view text, const char* padding = " \t\r\n") {
  const size_t begin = text.find_first_not_of(padding);
  return begin == std::string_view::npos ? ""
                                         : text.substr(begin, text.find_last_not_of(padding) + 1 - begin);
}

template <class T>
std::optional<T> parse(std::string_view text) {
  T value{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  return error == std::errc{} && end == text.data() + text.size() ? std::optional(value) : std::nullopt;
}

std::optional<double> parse_real(std::string_view text) {
  if (text == "true" || text == "True") return 1;
  if (text == "false" || text == "False") return 0;
  return parse<double>(text);
}

std::optional<int64_t> parse_integer(std::string_view text) {
  if (const auto exact = parse<int64_t>(text)) return exact;
  const std::optional<double> real = parse_real(text);
  if (real && std::abs(*real) < 0x1p53 && *real == std::trunc(*real)) return static_cast<int64_t>(*real);
  return std::nullopt;
}

std::optional<bool> parse_flag(std::string_view text) {
  const double value = parse_real(text).value_or(-1);
  return value == 0 || value == 1 ? std::optional(value == 1) : std::nullopt;
}

std::optional<std::vector<int64_t>> parse_integers(std::string_view text) {
  if (!(text.starts_with('[') && text.ends_with(']')) && !(text.starts_with('(') && text.ends_with(')')))
    return std::nullopt;
  std::vector<int64_t> values;
  for (std::string_view rest = trimmed(text.substr(1, text.size() - 2)); !rest.empty();) {
    const size_t length = std::min(rest.find(','), rest.size());
    const std::optional<int64_t> value = parse_integer(trimmed(rest.substr(0, length)));
    if (!value) return std::nullopt;
    values.push_back(*value);
    rest.remove_prefix(std::min(length + 1, rest.size()));
  }
  return values;
}

template <class T>
std::optional<T> convert(const std::string& name, const std::optional<std::string>& text,
                         std::optional<T> (*parser)(std::string_view), const char* wanted) {
  if (!text) return std::nullopt;
  std::optional<T> value = parser(*text);
  require(value.has_value(), "{} is '{:.80}'; it must be {}", name, *text, wanted);
  return value;
}

}  // namespace

bool CaseReader::has_tensor(const std::string& name) const {
  const auto found = file_.tensors.find(name);
  return (found != file_.tensors.end() && found->second) || file_.unusable.contains(name);
}

bool CaseReader::has_scalar(const std::string& name) const {
  const auto found = file_.metadata.find(name);
  return found != file_.metadata.end() && trimmed(found->second) != "None" &&
         trimmed(found->second) != "null";
}

Tensor CaseReader::tensor(const std::string& name) {
  accept(name);
  if (has_scalar(name))
    refuse("{} is '{:.80}' in __metadata__; it must be a tensor", name, file_.metadata.at(name));
  if (file_.unusable.contains(name)) refuse("{} {}", name, file_.unusable.at(name));
  return has_tensor(name) ? file_.tensors.at(name) : Tensor{};
}

Tensor CaseReader::required(const std::string& name) {
  Tensor found = tensor(name);
  require(found.present, "{} is missing", name);
  return found;
}

std::optional<std::string> CaseReader::text(const std::string& name) {
  accept(name);
  require(!has_tensor(name), "{} is a tensor; it must be a string in __metadata__", name);
  if (!has_scalar(name)) return std::nullopt;
  return std::string(trimmed(file_.metadata.at(name), " \t\r\n\"'"));
}

std::optional<double> CaseReader::real(const std::string& name) {
  return convert(name, text(name), parse_real, "a number");
}

std::optional<int64_t> CaseReader::integer(const std::string& name) {
  return convert(name, text(name), parse_integer, "an integer");
}

std::optional<bool> CaseReader::flag(const std::string& name) {
  return convert(name, text(name), parse_flag, "true or false");
}

std::optional<std::vector<int64_t>> CaseReader::integers(const std::string& name) {
  return convert(name, text(name), parse_integers, "a list of integers, such as [63, 0]");
}

void CaseReader::reject(const std::string& name, const std::string& advice) {
  require(!has_tensor(name), "{} is not supported: {}", name, advice);
  const std::string value = text(name).value_or("0");
  require(parse_real(value) == 0, "{} is '{:.80}', which is not supported: {}", name, value, advice);
}

std::vector<std::string> CaseReader::unused() const {
  std::vector<std::string> names;
  const auto add = [&](const auto& entries) {
    for (const auto& [name, value] : entries) {
      if (!used_.contains(name) && (has_tensor(name) || has_scalar(name))) names.push_back(name);
    }
  };
  add(file_.tensors);
  add(file_.unusable);
  add(file_.metadata);
  return names;
}

}  // namespace lockstep::io
