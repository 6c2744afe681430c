#include "property_tests/trial.h"

#include <rapidcheck/Gen.h>
#include <rapidcheck/Random.h>
#include <rapidcheck/gen/Numeric.h>

#include "metadata/error.h"

namespace lockstep::props {

Trial::Trial(Device device, const rc::Random& random)
    : device_(device), random_(std::make_shared<rc::Random>(random)) {}

Trial::Trial(Device device, Choices script) : device_(device), script_(std::move(script)) {}

int Trial::between(std::string_view name, int low, int high) {
  require(low <= high, "the choice '{}' has the empty range [{}, {}]", name, low, high);
  auto made = choices_.find(name);
  if (made == choices_.end()) made = choices_.emplace(name, std::vector<int>{}).first;
  return low + made->second.emplace_back(choose(name, made->second.size(), high - low + 1));
}

int Trial::choose(std::string_view name, size_t index, int count) {
  if (random_) return rc::gen::inRange(0, count)(random_->split()).value();
  const auto found = script_.find(name);
  return found != script_.end() && index < found->second.size() ? std::min(found->second[index], count - 1)
                                                                : 0;
}

}  // namespace lockstep::props
