// Transforms that SGLang's recorded outputs cover in part or not at all, against plain loops.
#include <fmt/format.h>

#include "backend/transforms.h"
#include "property_tests/metadata/op_inputs.h"
#include "property_tests/property.h"

namespace lockstep::props::serving {
namespace {

using Values = std::vector<int64_t>;
using Outputs = std::map<std::string, Values>;

Values values_of(const Fields& fields, const char* name) { return index_values(tensor_field(fields, name)); }

Outputs accepted_guesses(const Model& model, const Fields& in) {
  const Values guesses = values_of(in, "candidates");
  const Values targets = values_of(in, "target_top1");
  Outputs out;
  int64_t first = 0;
  for (const int64_t prefix : values_of(in, "prefix_lens")) {
    int committed = 1;
    while (committed < model.draft_tokens && guesses[first + committed] == targets[first + committed - 1])
      ++committed;
    out["accept_lens"].push_back(committed - 1);
    out["commit_lens"].push_back(committed);
    out["bonus_ids"].push_back(targets[first + committed - 1]);
    out["new_seq_lens"].push_back(prefix + committed);
    first += model.draft_tokens;
  }
  return out;
}

Outputs appended_slots(const Model& model, const Fields& in) {
  const Values lengths = values_of(in, "cache_seqlens");
  const Values starts = values_of(in, "cu_seqlens_k_new");
  const Values pages = values_of(in, "page_table");
  const size_t width = pages.size() / lengths.size();
  Outputs out;
  for (size_t b = 0; b < lengths.size(); ++b) {
    const int64_t end = lengths[b] + starts[b + 1] - starts[b];
    for (int64_t j = lengths[b]; j < end; ++j)
      out["loc"].push_back(pages[b * width + j / model.page_size] * model.page_size + j % model.page_size);
    out["new_seqlens"].push_back(end);
  }
  return out;
}

/// With several branches, each has pages of its own, which start with a copy of the partial page.
Outputs draft_slots(const Model& model, const Fields& in) {
  const Values table = values_of(in, "req_to_token");
  const Values rows = values_of(in, "req_pool_indices");
  const Values lengths = values_of(in, "seq_lens");
  Outputs out;
  for (size_t b = 0; b < lengths.size(); ++b) {
    const auto stride = round_up<int64_t>(lengths[b] % model.page_size + model.steps, model.page_size);
    for (int branch = 0; branch < model.topk; ++branch) {
      for (int step = 0; step < model.steps; ++step)
        out["out_cache_loc"].push_back(table[rows[b] * model.context + lengths[b] + branch * stride + step]);
    }
  }
  return out;
}

void follows_formula(Trial& trial) {
  struct Formula {
    const char* op;
    Outputs (*outputs)(const Model&, const Fields&);
  };
  const auto formula = trial.pick<Formula>("op", {{"dflash_accept_bonus", accepted_guesses},
                                                  {"append_slots", appended_slots},
                                                  {"draft_cache_locs", draft_slots}});
  const Model model = draw_model(trial, trial.pick("longest", {12, 40, 300}));
  const Fields in = draw_op_inputs(trial, formula.op, model, trial.between("requests", 1, 4));
  const Fields out = transform_on(trial.device(), formula.op, in);
  for (const auto& [name, expected] : formula.outputs(model, in)) {
    const Values actual = values_of(out, name.c_str());
    expect(actual == expected, "{}: {} is [{}], not [{}]", formula.op, name, fmt::join(actual, ", "),
           fmt::join(expected, ", "));
  }
}

const Registered<Property> entry{
    {.name = "metadata/formulas",
     .claim = "Accepted guesses, appended slots and draft slots are those of plain loops",
     .body = follows_formula}};

}  // namespace
}  // namespace lockstep::props::serving
