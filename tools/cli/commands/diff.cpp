// `lockstep diff`.
#include <fmt/format.h>

#include "tools/cli/command.h"
#include "tools/debug/causes.h"
#include "tools/debug/page.h"
#include "tools/io/attention/case.h"

namespace lockstep::cli {
namespace {

struct Side {
  Side(std::string name, io::TensorFile file)
      : path(std::move(name)), reader(std::move(file)), outputs(io::stored_outputs(reader)) {}

  /// A result may hold tensors of its own beside the outputs.
  bool has_inputs() {
    return io::kind_of(reader).name == "attention" ? reader.has_tensor("q")
                                                   : reader.file().tensors.size() > outputs.size();
  }

  std::string path;
  io::CaseReader reader;
  io::Tensors outputs;
};

/// For a bare result: the kind that has the most of its tensors as outputs. Attention wins a tie.
std::string kind_of_result(const io::TensorFile& file) {
  const auto matches = [&](const io::CaseKind& kind) {
    const auto held = [&](const std::string& name) { return file.tensors.contains(name); };
    return std::pair(std::ranges::count_if(kind.outputs, held), kind.name == "attention");
  };
  return std::ranges::max_element(Registered<io::CaseKind>::all(), {}, matches)->name;
}

/// A result that another program saved has no kind, and takes the other file's.
std::vector<Side> read_sides(const std::string& first, const std::string& second) {
  io::TensorFile a = io::read_safetensors(first);
  if (second.empty()) return {Side(first, a)};
  io::TensorFile b = io::read_safetensors(second);
  if (a.metadata.contains("kind")) b.metadata.emplace("kind", a.metadata["kind"]);
  if (b.metadata.contains("kind")) a.metadata.emplace("kind", b.metadata["kind"]);
  if (!a.metadata.contains("kind") && !a.tensors.contains("q") && !b.tensors.contains("q"))
    a.metadata["kind"] = b.metadata["kind"] = kind_of_result(a);
  return {Side(first, a), Side(second, b)};
}

AttentionResult result_of(io::Tensors tensors) { return {tensors["out"], tensors["lse"]}; }

/// The shapes of a result that comes without its case.
ResultLayout layout_of(const Tensor& out) {
  require(out.rank() == 3 || out.rank() == 4, "out has shape {}; it must have 3 or 4 dimensions",
          to_string(out.shape));
  require(out.shape[-2] > 0 && out.shape[-1] > 0, "out has shape {}, with no heads or no columns",
          to_string(out.shape));
  return result_layout({.q = out, .v_cache = out});
}

std::string row_text(const debug::Verdict& verdict, int64_t row, const std::optional<AttentionArgs>& args) {
  const int64_t token = row / verdict.heads;
  const debug::RowError& error = verdict.rows[row];
  const char* unit = verdict.tolerance > 0 ? "times the expected rounding error" : "ULPs";
  return fmt::format("{}, head {}: out is off by {} {}{}",
                     args ? io::name_token(describe(*args), token) : fmt::format("token {}", token),
                     row % verdict.heads, io::to_text(error.out), unit,
                     error.lse > 0 ? ", and lse by " + io::to_text(error.lse) : "");
}

void add_diagnosis(const debug::Diagnosis& diagnosis, io::Report& report) {
  report.facts.push_back({"cause", diagnosis.conclusion()});
  io::Table table{"candidates", {"cause", "rows_sampled", "wrong", "still_wrong"}};
  for (const debug::Cause& cause : diagnosis.causes) {
    if (table.rows.size() < 5)
      table.rows.push_back({cause.name, diagnosis.sampled, diagnosis.wrong, cause.misses});
  }
  report.tables.push_back(table);
}

class Diff : public Command {
 public:
  std::vector<Option> options() override {
    return {{"A", "A case or a result. Alone, its outputs are compared with Lockstep's", &first_, true},
            {"B", "A result to compare with A's outputs, or with Lockstep's if A has none", &second_},
            {"--tolerance",
             "Allow this multiple of the rounding error, against float64; 4 suits most kernels. Default: "
             "equal bits",
             &tolerance_},
            {"--html", "Also write a page with a heat map and the mask", &html_}};
  }

  Exit run(const Context& context) override {
    std::vector<Side> sides = read_sides(first_, second_);
    for (const Side& side : sides) io::require_distinct(html_, side.path);
    if (sides.back().outputs.empty()) std::ranges::reverse(sides);
    Side& tested = sides.back();
    require(
        !tested.outputs.empty(),
        "{} holds no output to compare: its kind is {}, whose outputs are {}. `lockstep run` computes them",
        tested.path, io::kind_of(tested.reader).name, fmt::join(io::kind_of(tested.reader).outputs, ", "));
    Side& source = sides.front().has_inputs() ? sides.front() : sides.back();
    const bool two_results = sides.size() == 2 && !sides.front().outputs.empty() && tolerance_ == 0;
    require(two_results || source.has_inputs(), "{} holds no inputs: give its case too{}", tested.path,
            tolerance_ == 0 ? ", or a second result" : "");
    const io::CaseKind& kind = io::kind_of(source.reader);
    const io::Tensors expected =
        two_results ? sides.front().outputs : kind.run(source.reader, context.device);

    const std::string against =
        tolerance_ == 0 ? "Lockstep's bits" : fmt::format("float64, with tolerance {}", tolerance_);
    io::Report report{{{"result", tested.path}, {"against", two_results ? sides.front().path : against}}};
    std::vector<std::string> both;
    for (const auto& [name, tensor] : tested.outputs) {
      if (expected.contains(name)) both.push_back(name);
    }
    require(!both.empty(), "the two sides have no output in common");
    report.add_list("outputs", both);
    const bool same = kind.name == "attention" ? compare_attention(source, result_of(tested.outputs),
                                                                   result_of(expected), !two_results, report)
                                               : compare_other(source, tested.outputs, expected, report);
    if (!two_results) report.add_list("ignored", source.reader.unused());
    report.facts.push_back({"same", same});
    context.print(report);
    return same ? Exit::ok : Exit::found;
  }

 private:
  bool compare_other(Side& source, const io::Tensors& actual, const io::Tensors& expected,
                     io::Report& report) const {
    require(tolerance_ == 0 && html_.empty(), "--tolerance and --html are for attention cases only");
    io::Table table{"differences", {"difference"}};
    for (const std::string& line : io::differences(source.reader, actual, expected, source.has_inputs()))
      table.rows.push_back({line});
    report.tables.push_back(table);
    return table.rows.empty();
  }

  bool compare_attention(Side& source, AttentionResult actual, AttentionResult expected, bool is_reference,
                         io::Report& report) const {
    std::optional<AttentionArgs> args;
    if (source.has_inputs()) args = io::read_attention(source.reader);
    const ResultLayout layout = args ? result_layout(*args) : layout_of(expected.out);
    actual = debug::shaped_like(actual, layout);
    expected = debug::shaped_like(expected, layout);
    const debug::Verdict verdict =
        args ? debug::judge(*args, actual, expected, tolerance_)
             : debug::compare_rows(actual, expected,
                                   actual.out.elements() / (layout.out_shape[-1] * layout.out_shape[-2]));
    report.facts.insert(report.facts.end(),
                        {{"rows", std::ssize(verdict.rows)}, {"differing", verdict.failures()}});
    if (verdict.failures() > 0) report.facts.push_back({"first", row_text(verdict, verdict.first(), args)});
    if (verdict.failures() > 0 || (tolerance_ > 0 && !verdict.rows.empty()))
      report.facts.push_back({"worst", row_text(verdict, verdict.worst(), args)});
    if (verdict.failures() > 0 && args && is_reference)
      add_diagnosis(debug::diagnose(*args, actual, expected, verdict), report);
    if (!html_.empty()) io::write_file(html_, {debug::diff_page(report, verdict, args)});
    return verdict.failures() == 0;
  }

  std::string first_, second_, html_;
  double tolerance_ = 0;
};

const Registered<CommandEntry> entry{{"diff", "Find where and why a result differs", make_command<Diff>}};

}  // namespace
}  // namespace lockstep::cli
