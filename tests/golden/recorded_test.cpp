// The files in golden/, which a GPU recorded.
#include "tests/support/files.h"
#include "tests/support/test.h"
#include "tools/io/golden.h"

namespace lockstep::io {
namespace {

DEVICE_TEST_CASE("the golden files are reproduced", "[golden]") {
  std::set<std::string> names;
  for (const GoldenEntry& entry : diff_golden(test::source_path("golden"), device, [] {})) {
    INFO(entry.name);
    CAPTURE(entry.differences);
    CHECK(entry.differences.empty());
    test::check_contains(entry.card, "NVIDIA");
    names.insert(entry.name);
  }
  CHECK(names.contains("model-smollm2-layer14"));
  for (const GoldenSource& source : Registered<GoldenSource>::all()) {
    for (const auto& [name, file] : source.make()) {
      INFO(name << " needs `lockstep golden record golden` on a GPU");
      CHECK(names.contains(name));
    }
  }
}

}  // namespace
}  // namespace lockstep::io
