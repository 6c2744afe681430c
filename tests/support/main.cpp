// Runs the tests. Without a GPU it leaves out those tagged [gpu], and exits with 77 if that leaves none.
#if __has_include(<catch2/catch_session.hpp>)
#include <catch2/catch_session.hpp>
#include <catch2/catch_test_case_info.hpp>
#include <catch2/internal/catch_test_case_registry_impl.hpp>
#else
#define CATCH_CONFIG_RUNNER
#include <catch2/catch.hpp>
#endif

#include <fmt/core.h>

#include <cctype>

#include "gpu/runtime.h"
#include "tests/support/properties.h"

namespace {

constexpr int kSkipped = 77;

/// A test spec that matches one name, whatever characters it holds.
std::string exactly(const std::string& name) {
  std::string spec;
  for (const char c : name)
    spec += std::isalnum(static_cast<unsigned char>(c)) != 0 ? std::string{c} : std::string{'\\', c};
  return spec;
}

bool only_lists(const Catch::ConfigData& data) {
#if !__has_include(<catch2/catch_session.hpp>)
  if (data.listTestNamesOnly) return true;
#endif
  return data.listTests || data.listTags || data.showHelp;
}

/// Catch2 2 returns the number of failed assertions, which must not pass for a skip.
int run_selected(Catch::Session& session) { return session.run() == 0 ? 0 : 1; }

int run(Catch::Session& session) {
  Catch::ConfigData data = session.configData();
  if (only_lists(data)) return session.run();
  const Catch::Config& config = session.config();
  std::string runnable;
  int skipped = 0;
  for (const auto& test :
       Catch::filterTests(Catch::getAllTestCasesSorted(config), config.testSpec(), config)) {
    const auto& info = test.getTestCaseInfo();
    if (info.tagsAsString().find("[gpu]") != std::string::npos && !lockstep::gpu::available()) {
      ++skipped;
    } else {
      runnable += (runnable.empty() ? "" : ",") + exactly(info.name);
    }
  }
  if (skipped == 0) return run_selected(session);
  fmt::print("Skipped {} GPU test case(s): {}\n", skipped, lockstep::gpu::unusable_reason());
  if (runnable.empty()) return kSkipped;
  data.testsOrTags = {runnable};
  session.useConfigData(data);
  return run_selected(session);
}

}  // namespace

int main(int argc, char** argv) {
  lockstep::test::register_properties();
  Catch::Session session;
  return session.applyCommandLine(argc, argv) == 0 ? run(session) : 2;
}
