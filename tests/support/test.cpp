#include "tests/support/test.h"

#include "metadata/error.h"

namespace lockstep::test {

void check_contains(const std::string& text, const std::string& part) {
  INFO("wanted: " << part << "\nin: " << text);
  CHECK(text.find(part) != std::string::npos);
}

void check_refused(const std::function<void()>& action, const std::string& part) {
  try {
    action();
    FAIL_CHECK("not refused: " << part);
  } catch (const InputError& error) {
    check_contains(error.what(), part);
  }
}

}  // namespace lockstep::test
