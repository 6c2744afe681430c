#include "tools/debug/page.h"

#include <fmt/core.h>

#include <cmath>

#include "tools/io/attention/case.h"
#include "tools/io/markup.h"

namespace lockstep::debug {
namespace {

constexpr const char* kStyle = R"(
body { font: 15px/1.45 system-ui, sans-serif; color: #1c2330; background: #fff; max-width: 60rem; margin: 2rem auto; padding: 0 1rem; }
h1 { font-size: 1.5rem; } h2 { font-size: 1.1rem; margin: 2rem 0 .3rem; } p { margin: .3rem 0 .8rem; color: #4a5568; }
table { border-collapse: collapse; } th, td { text-align: left; vertical-align: top; padding: .2rem 1.2rem .2rem 0; }
th { color: #4a5568; font-weight: 500; white-space: nowrap; } td { overflow-wrap: anywhere; }
figure { display: grid; grid-template-columns: 5.5rem 1fr; gap: .2rem .5rem; margin: 0; font-size: 13px; color: #4a5568; }
figure div { display: flex; justify-content: space-between; }
figure .down { flex-direction: column; text-align: right; } figure .across { grid-column: 2; }
svg { width: 100%; outline: 1px solid #a0aec0; shape-rendering: crispEdges; }
i { display: inline-block; width: .9em; height: .9em; margin: 0 .3em -.1em 0; outline: 1px solid #a0aec0; }
span { margin-right: 1em; white-space: nowrap; })";

constexpr const char* kPassColour = "#edf2f7";
constexpr const char* kSeenColour = "#7f9cc4";
constexpr std::array kFailColours{"#fdc980", "#f5873b", "#d7301f", "#6b0010"};
constexpr double kColourStep = 8;

/// Cuts `count` things into at most `most` runs of equal size.
struct Bins {
  Bins(int64_t things, int64_t most) : count(things), size(std::max<int64_t>(ceil_div(things, most), 1)) {}

  [[nodiscard]] int64_t number() const { return ceil_div(count, size); }
  int64_t count, size;
};

std::string legend(const char* colour, const std::string& label) {
  return fmt::format(R"(<span><i style="background:{}"></i>{}</span> )", colour, label);
}

std::string rectangle(int64_t x, int64_t y, int64_t width, const char* colour,
                      const std::string& title = "") {
  return fmt::format(R"(<rect x="{}" y="{}" width="{}" height="1" fill="{}">{}</rect>)", x, y, width, colour,
                     title.empty() ? "" : "<title>" + title + "</title>");
}

struct Axis {
  const char* name;
  int64_t first;
  Bins bins;
};

std::string figure(const Axis& across, const Axis& down, const char* background, const std::string& shapes) {
  const auto ends = [](const Axis& axis) {
    const std::string last =
        axis.bins.count > 1 ? fmt::format("<b>{} {}</b>", axis.name, axis.first + axis.bins.count - 1) : "";
    return fmt::format("<b>{} {}</b>{}", axis.name, axis.first, last);
  };
  return fmt::format(
      R"(<figure><div class="down">{}</div><svg role="img" aria-label="{} by {}" viewBox="0 0 {} {}" preserveAspectRatio="none" style="height:{}px;background:{}">{}</svg><div class="across">{}</div></figure>)",
      ends(down), across.name, down.name, across.bins.number(), down.bins.number(),
      std::clamp<int64_t>(18 * down.bins.number(), 40, 384), background, shapes, ends(across));
}

std::string tables_of(const io::Report& report) {
  std::string html = "<table>";
  for (const io::Fact& fact : report.facts)
    html += fmt::format("<tr><th>{}<td>{}", io::escaped(fact.name), io::escaped(io::to_text(fact.value)));
  html += "</table>\n";
  for (const io::Table& table : report.tables) {
    if (table.rows.empty()) continue;
    html += fmt::format("<h2>{}</h2><table><tr>", io::escaped(table.title));
    for (const std::string& column : table.columns) html += "<th>" + io::escaped(column);
    for (const std::vector<io::Cell>& row : table.rows) {
      html += "<tr>";
      for (const io::Cell& cell : row) html += "<td>" + io::escaped(io::to_text(cell));
    }
    html += "</table>\n";
  }
  return html;
}

std::string heat_map(const Verdict& verdict, const std::optional<AttentionProblem>& p) {
  const Bins tokens(std::ssize(verdict.rows) / verdict.heads, 256);
  const Bins heads(verdict.heads, 64);
  std::vector<int64_t> worst(tokens.number() * heads.number(), -1);
  for (int64_t row = 0; row < std::ssize(verdict.rows); ++row) {
    int64_t& kept =
        worst[row / verdict.heads / tokens.size * heads.number() + row % verdict.heads / heads.size];
    if (verdict.fails(row) && (kept < 0 || verdict.rows[row].larger() > verdict.rows[kept].larger()))
      kept = row;
  }
  const double base = std::max(verdict.tolerance, 1.0);
  std::string shapes;
  for (int64_t cell = 0; cell < std::ssize(worst); ++cell) {
    const int64_t row = worst[cell];
    if (row < 0) continue;
    const RowError& error = verdict.rows[row];
    const double level =
        std::min(std::log(error.larger() / base) / std::log(kColourStep), kFailColours.size() - 1.0);
    const std::string token =
        p ? io::name_token(*p, row / verdict.heads) : fmt::format("token {}", row / verdict.heads);
    shapes += rectangle(
        cell / heads.number(), cell % heads.number(), 1, kFailColours.at(static_cast<size_t>(level)),
        fmt::format("{}, head {}: out {:.3g}, lse {:.3g}", token, row % verdict.heads, error.out, error.lse));
  }
  for (int b = 1; p && b < p->batch && p->batch <= 64; ++b) {
    shapes += fmt::format(R"(<path d="M{:.2f} 0v{}" stroke="#1c2330" vector-effect="non-scaling-stroke"/>)",
                          sequence_of(*p, b).first_token / static_cast<double>(tokens.size), heads.number());
  }
  std::string key = legend(kPassColour, verdict.tolerance > 0 ? "within the tolerance" : "same bits");
  for (size_t level = 0; level < kFailColours.size(); ++level)
    key += legend(kFailColours.at(level), fmt::format("from {:g}", base * std::pow(kColourStep, level)));
  return fmt::format(
      "<h2>Error by token and head</h2><p>In {}. A cell shows the worst of its rows; point at it for the "
      "figures. Lines part the requests.<br>{}</p>{}\n",
      verdict.tolerance > 0 ? "multiples of the expected rounding error" : "ULPs", key,
      figure({"token", 0, tokens}, {"head", 0, heads}, kPassColour, shapes));
}

std::string mask_row(const AttentionProblem& p, const QueryIndex& query, Range span, const Bins& keys,
                     int64_t y, const char* colour) {
  std::vector<bool> seen(keys.number() + 1);
  for (const VisibleKey& key : visible_keys(p, query)) seen[(key.position - span.begin) / keys.size] = true;
  std::string shapes;
  for (int64_t x = 0, start = 0; x < std::ssize(seen); ++x) {
    if (seen[x]) continue;
    if (x > start) shapes += rectangle(start, y, x - start, colour);
    start = x + 1;
  }
  return shapes;
}

/// Of the request with the worst row.
std::string mask_map(const Verdict& verdict, const AttentionProblem& p) {
  const Sequence s = queries_of(p)[verdict.worst() / verdict.heads].sequence;
  const Range span = span_of(p, s, {0, s.queries});
  if (span.empty())
    return fmt::format("<h2>Mask of request {}</h2><p>Its queries see no key.</p>\n", s.index);
  const Bins queries(s.queries, 192);
  const Bins keys(span.size(), 512);
  std::string shapes;
  for (int y = 0; y < queries.number(); ++y) {
    QueryIndex shown{s, static_cast<int>(y * queries.size)};
    const int64_t last = std::min<int64_t>((y + 1) * queries.size, s.queries) - 1;
    while (shown.i < last && !verdict.token_fails(shown.token())) ++shown.i;
    shapes +=
        mask_row(p, shown, span, keys, y, verdict.token_fails(shown.token()) ? kFailColours[2] : kSeenColour);
  }
  return fmt::format(
      "<h2>Mask of request {}</h2><p>The keys that each token should see, by position.<br>{}{}</p>{}\n",
      s.index, legend(kSeenColour, "the token's output is right"), legend(kFailColours[2], "it differs"),
      figure({"key", span.begin, keys}, {"token", 0, queries}, "#fff", shapes));
}

}  // namespace

std::string diff_page(const io::Report& report, const Verdict& verdict,
                      const std::optional<AttentionArgs>& args) {
  const std::optional<AttentionProblem> p = args ? std::optional(describe(*args)) : std::nullopt;
  std::string figures;
  if (!verdict.rows.empty()) figures = heat_map(verdict, p) + (p ? mask_map(verdict, *p) : "");
  return fmt::format(R"(<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<title>lockstep diff</title><style>{}</style>
<h1>{} of {} rows differ</h1>
{}{}</html>
)",
                     kStyle, verdict.failures(), verdict.rows.size(), tables_of(report), figures);
}

}  // namespace lockstep::debug
