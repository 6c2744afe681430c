#include "tests/support/properties.h"

#include "property_tests/harness/runner.h"
#include "tests/support/test.h"

namespace lockstep::test {
namespace {

void check_property(const props::Property& property, Device device) {
  const int64_t cases = ceil_div<int64_t>(props::kDefaultCases, property.cost);
  const props::Outcome outcome = props::run_property(property, {.device = device, .end = cases});
  if (outcome.failure) {
    FAIL(fmt::format("{}\nRepeat it with: lockstep check {} --device {}", outcome.failure->message,
                     property.name, name_of(device)));
  }
  CHECK(outcome.passed > outcome.discarded);
}

class PropertyTest : public Catch::ITestInvoker {
 public:
  PropertyTest(const props::Property& property, Device device) : property_(property), device_(device) {}
  void invoke() const override { check_property(property_, device_); }

 private:
  const props::Property& property_;
  Device device_;
};

}  // namespace

void register_properties() {
  for (const props::Property& property : Registered<props::Property>::all()) {
    for (const Device device : {Device::cpu, Device::cuda}) {
      if (property.needs_gpu && device == Device::cpu) continue;
      const std::string name = fmt::format("property {} ({})", property.name, name_of(device));
      const char* tags = device == Device::cpu ? "[property]" : "[property][gpu]";
#if __has_include(<catch2/catch_test_macros.hpp>)
      using Owner = Catch::Detail::unique_ptr<Catch::ITestInvoker>;
#else
      using Owner = Catch::ITestInvoker*;
#endif
      const Catch::AutoReg added(Owner{new PropertyTest(property, device)}, CATCH_INTERNAL_LINEINFO,
                                 Catch::StringRef(), {name, tags});
    }
  }
}

}  // namespace lockstep::test
