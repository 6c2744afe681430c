// `lockstep run`.
#include "reference/arithmetic.h"
#include "tools/cli/command.h"
#include "tools/io/case_kind.h"

namespace lockstep::cli {
namespace {

class Run : public Command {
 public:
  std::vector<Option> options() override {
    return {{"CASE", "A case file", &case_, true},
            {"-o,--output", "The safetensors file to write", &output_, true}};
  }

  Exit run(const Context& context) override {
    io::CaseReader reader(io::read_safetensors(case_));
    io::require_distinct(output_, case_);
    const io::CaseKind& kind = io::kind_of(reader);
    io::TensorFile result = io::new_case(kind.name);
    result.tensors = kind.run(reader, context.device);
    result.metadata["arithmetic_version"] = std::to_string(kArithmeticVersion);
    io::write_safetensors(output_, result);

    io::Report report{{{"kind", kind.name}, {"output", output_}}, {{"tensors", {"name", "type", "shape"}}}};
    for (const auto& [name, tensor] : result.tensors) {
      report.tables[0].rows.push_back({name, name_of(tensor.dtype), to_string(tensor.shape)});
    }
    report.add_list("ignored", reader.unused());
    context.print(report);
    return Exit::ok;
  }

 private:
  std::string case_, output_;
};

const Registered<CommandEntry> entry{{"run", "Compute one case", make_command<Run>}};

}  // namespace
}  // namespace lockstep::cli
