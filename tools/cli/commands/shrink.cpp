// `lockstep shrink`.
#include "backend/attention.h"
#include "tools/cli/progress.h"
#include "tools/cli/subject.h"
#include "tools/debug/cuts.h"
#include "tools/debug/verdict.h"
#include "tools/io/attention/case.h"

namespace lockstep::cli {
namespace {

std::vector<io::Cell> size_row(const char* name, const AttentionArgs& args) {
  const AttentionProblem p = describe(args);
  int64_t keys = 0;
  for (int b = 0; b < p.batch; ++b) keys += sequence_of(p, b).listed.size();
  return {name, p.batch, p.tokens, p.heads, keys, args.k_cache.bytes()};
}

class Shrink : public Command {
 public:
  std::vector<Option> options() override {
    return {{"CASE", "An attention case", &case_, true},
            {"-o,--output", "The smaller case to write", &output_, true},
            {"--tolerance", "As for diff. Default: equal bits", &tolerance_},
            subject_option(subject_)};
  }

  Exit run(const Context& context) override {
    io::CaseReader reader(io::read_safetensors(case_));
    io::require_distinct(output_, case_);
    const AttentionArgs args = io::read_attention_case(reader);
    io::Tensors stored = io::stored_outputs(reader);
    debug::Specimen specimen{args};
    std::string tested = "the case's own outputs";
    if (subject_ != kNoSubject) {
      function_ = subject_on(subject_);
      tested = "the function";
    } else if (context.device == Device::cuda) {
      function_ = [](const AttentionArgs& call) { return io::attend_case(call, Device::cuda); };
      if (!stored.empty() && !fails(specimen)) function_ = nullptr;
      if (function_) tested = "the GPU";
    }
    if (!function_) {
      require(!stored.empty(),
              "{} holds no output, and there is no GPU or function to compute one that could fail", case_);
      specimen.result = debug::shaped_like({stored["out"], stored["lse"]}, result_layout(args));
    }

    const bool failed = fails(specimen);
    io::Report report{
        {{"tested", tested}, {"fails", failed}, {"output", failed ? io::Cell(output_) : io::Cell()}},
        {{"sizes",
          {"case", "requests", "queries", "heads", "keys", "k_cache_bytes"},
          {size_row("given", args)}}}};
    if (failed) report.tables[0].rows.push_back(size_row("shrunk", write_shrunk(specimen)));

    context.print(report);
    return failed ? Exit::found : Exit::ok;
  }

 private:
  [[nodiscard]] bool fails(const debug::Specimen& s) const {
    const AttentionResult actual = function_ ? function_(s.args) : s.result;
    return debug::judge(s.args, actual, attend_on(Device::cpu, s.args), tolerance_).failures() > 0;
  }

  [[nodiscard]] AttentionArgs write_shrunk(const debug::Specimen& specimen) const {
    Progress progress("cuts tried", 0);
    const auto still_fails = [&](const debug::Specimen& candidate) {
      progress.advance();
      try {
        return fails(candidate);
      } catch (const props::Discarded&) {
        return false;
      } catch (const props::Falsified&) {  // The function raised an error, which is another fault.
        return false;
      }
    };
    const debug::Specimen small = debug::cut_down(specimen, still_fails, function_ != nullptr);
    io::write_safetensors(output_,
                          io::attention_case(small.args, function_ ? function_(small.args) : small.result));
    return small.args;
  }

  std::string case_, output_;
  double tolerance_ = 0;
  int64_t subject_ = kNoSubject;
  props::AttentionFunction function_;
};

const Registered<CommandEntry> entry{
    {"shrink", "Cut a failing case down to a small one that still fails", make_command<Shrink>}};

}  // namespace
}  // namespace lockstep::cli
