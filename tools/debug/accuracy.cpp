#include "tools/debug/accuracy.h"

#include "backend/attention.h"
#include "property_tests/attention/draw/draw.h"
#include "property_tests/attention/execute.h"
#include "tools/debug/causes.h"
#include "tools/io/attention/case.h"

namespace lockstep::debug {
namespace {

void try_accuracy(props::Trial& trial, const props::AttentionFunction& function,
                  const props::Variants& allowed) {
  const props::Call call = props::make_call(props::draw_scenario(trial, allowed, 6'000'000));
  trial.note(to_string(call.scenario));
  props::save_on_failure(trial, call);
  const AttentionResult actual = function(call.args);
  props::save_on_failure(trial, call, actual);
  const AttentionResult reference = attend_on(Device::cpu, call.args);
  const Verdict verdict = judge(call.args, actual, reference, kUsualTolerance);
  if (verdict.failures() == 0) return;
  const int64_t row = verdict.worst();
  const std::string cause = diagnose(call.args, actual, reference, verdict).conclusion();
  trial.classify(cause.substr(0, cause.find_first_of(":;")));
  props::expect(false, "{}, head {} is off by {:.3g} times the expected rounding error; cause: {}",
                io::name_token(describe(call.args), row / verdict.heads), row % verdict.heads,
                verdict.rows[row].larger(), cause);
}

}  // namespace

props::Property accuracy_property(const props::AttentionFunction& function, const props::Variants& allowed) {
  return {.name = "attention/accuracy",
          .claim = "The result is float64 attention, up to rounding",
          .body = [=](props::Trial& trial) { try_accuracy(trial, function, allowed); },
          .exclusive = true};
}

}  // namespace lockstep::debug
