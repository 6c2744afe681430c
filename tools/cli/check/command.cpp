// `lockstep check`.
#include <filesystem>
#include <sstream>

#include "tools/cli/check/results.h"
#include "tools/cli/progress.h"
#include "tools/cli/subject.h"
#include "tools/debug/accuracy.h"
#include "tools/io/file.h"

namespace lockstep::cli {
namespace {

using Clock = std::chrono::steady_clock;

/// From this many cases on, a run is long enough for its table of pairs to be worth printing.
constexpr int64_t kCasesForPairs = 2000;
constexpr int64_t kMaxCases = 1'000'000'000'000;
constexpr int64_t kEveryCase = -1;

struct Shard {
  int64_t index = 0, count = 1;
};

Shard parse_shard(const std::string& text) {
  Shard shard{-1, 0};
  char slash = 0;
  std::istringstream input(text);
  input >> shard.index >> slash >> shard.count;
  require(input.eof() && slash == '/' && shard.count >= 1 && shard.count <= kMaxCases && shard.index >= 0 &&
              shard.index <= shard.count,
          "--shard is '{}'; it must be I/N, with I from 1 to N (or from 0 to N - 1)", text);
  return shard;
}

std::vector<std::string> split_at_commas(const std::string& text) {
  std::vector<std::string> parts;
  std::istringstream input(text);
  for (std::string part; std::getline(input >> std::ws, part, ',');) parts.push_back(part);
  return parts;
}

bool any_failed(const std::vector<PropertyResult>& results) {
  return std::ranges::any_of(results, [](const PropertyResult& r) { return r.outcome.failure.has_value(); });
}

class Check : public Command {
 public:
  std::vector<Option> options() override {
    return {{"PROPERTY", "Properties, or the starts of their names. Default: all", &names_},
            {"--cases", "Random cases for each property; a costly one gets a share of this", &cases_},
            {"--seed", "Selects the cases", &seed_},
            {"--case", "Run only the case with this number", &only_case_},
            {"--shard", "I/N: take every Nth case of the seed, as job I of N", &shard_},
            {"--minutes", "Go on with further rounds of cases for this long", &minutes_},
            {"--fail-fast", "Skip the remaining properties once one has failed", &fail_fast_},
            {"--junit", "Also write the results to this JUnit XML file", &junit_},
            {"--failures", "The directory for shrunk case files", &failures_},
            {"--list", "List the properties", &list_},
            subject_option(subject_),
            {"--features", "With --subject-fd: the variants to draw", &features_}};
  }

  Exit run(const Context& context) override {
    require(cases_ >= 1 && cases_ <= kMaxCases, "--cases is {}; it must be from 1 to {}", cases_, kMaxCases);
    require(only_case_ >= kEveryCase && only_case_ < kMaxCases, "--case is {}; it must be from 0 to {}",
            only_case_, kMaxCases - 1);
    require(minutes_ >= 0 && minutes_ <= 1e6, "--minutes is {}; it must be from 0 to 1000000", minutes_);
    std::vector<PropertyResult> results = selected();
    if (list_) return list(context, results);
    if (!junit_.empty()) io::write_file(junit_, {to_junit(results, context.device)});
    run_rounds(context.device, results);
    if (!junit_.empty()) io::write_file(junit_, {to_junit(results, context.device)});
    print_results(context, results, seed_, cases_ >= kCasesForPairs || minutes_ > 0);
    const auto skipped = [&](const PropertyResult& r) { return r.skip_reason(context.device).has_value(); };
    require(!std::ranges::all_of(results, skipped), "nothing was checked: every property was skipped");
    return any_failed(results) ? Exit::found : Exit::ok;
  }

 private:
  [[nodiscard]] std::vector<PropertyResult> selected() const {
    require(subject_ != kNoSubject || features_ == kDefaultFeatures,
            "--features has no meaning without --subject-fd");
    const std::vector<props::Property> all =
        subject_ == kNoSubject ? Registered<props::Property>::all() : subject_properties();
    std::vector<PropertyResult> results;
    for (const props::Property* property : select_named(all, names_, "property"))
      results.push_back({*property});
    return results;
  }

  [[nodiscard]] std::vector<props::Property> subject_properties() const {
    const props::AttentionFunction function = subject_on(subject_);
    const props::Variants allowed = props::complete_variants(split_at_commas(features_));
    std::vector<props::Property> all = props::invariances(function, allowed);
    all.insert(all.begin(), debug::accuracy_property(function, allowed));
    return all;
  }

  static Exit list(const Context& context, const std::vector<PropertyResult>& results) {
    io::Table table{"properties", {"property", "cost", "claim"}};
    for (const PropertyResult& r : results)
      table.rows.push_back({r.property.name, r.property.cost, r.property.claim});
    context.print({{}, {table}});
    return Exit::ok;
  }

  /// A round gives each property its share of --cases. Only --minutes asks for more than one.
  void run_rounds(Device device, std::vector<PropertyResult>& results) const {
    const Shard shard = parse_shard(shard_);
    const bool timed = minutes_ > 0 && only_case_ == kEveryCase;
    props::Campaign campaign{.device = device, .seed = seed_, .step = shard.count};
    if (timed)
      campaign.deadline = Clock::now() + std::chrono::milliseconds(static_cast<int64_t>(minutes_ * 60e3));
    const auto runs = [&](const PropertyResult& r) {
      if (fail_fast_ && any_failed(results)) return false;
      return !r.outcome.failure && (device == Device::cuda || !r.property.needs_gpu);
    };
    int64_t total = 0;
    for (const PropertyResult& r : results) total += runs(r) ? share_of(r) : 0;
    Progress progress("cases", timed || shard.count > 1 ? 0 : total);
    campaign.on_case = [&] { progress.advance(); };
    int64_t round = 0;
    do {
      for (PropertyResult& result : results) {
        const int64_t begin = round * share_of(result);
        campaign.first = only_case_ != kEveryCase
                             ? only_case_
                             : begin + (shard.index + shard.count - begin % shard.count) % shard.count;
        campaign.end = only_case_ != kEveryCase ? only_case_ + 1 : begin + share_of(result);
        if (runs(result)) run_one(campaign, result);
      }
      ++round;
    } while (timed && Clock::now() < campaign.deadline && std::ranges::any_of(results, runs));
  }

  [[nodiscard]] int64_t share_of(const PropertyResult& result) const {
    return ceil_div<int64_t>(cases_, result.property.cost);
  }

  void run_one(props::Campaign campaign, PropertyResult& result) const {
    const std::string& name = result.property.name;
    campaign.on_failure = [&](const std::string& message) {
      fmt::print(stderr, "{} failed, before shrinking:\n{}\n", name, message);
    };
    const auto start = Clock::now();
    result.outcome = props::run_property(result.property, campaign, std::move(result.outcome));
    result.seconds += std::chrono::duration<double>(Clock::now() - start).count();
    const std::optional<props::Failure>& failure = result.outcome.failure;
    if (!failure) return;
    if (subject_ == kNoSubject) {
      result.repeat = fmt::format("lockstep check {} --seed {} --case {} --device {}", name, seed_,
                                  failure->number, name_of(campaign.device));
    }
    if (failure->save) result.case_file = save(name, *failure);
  }

  /// A failure is still reported if its file cannot be written.
  [[nodiscard]] std::string save(std::string name, const props::Failure& failure) const {
    std::ranges::replace(name, '/', '-');
    try {
      std::filesystem::create_directories(failures_);
      const std::string path =
          std::filesystem::path(failures_) / fmt::format("{}-{}-{}.safetensors", name, seed_, failure.number);
      failure.save(path);
      return path;
    } catch (const std::exception& error) {
      fmt::print(stderr, "the shrunk case was not saved: {}\n", error.what());
      return "";
    }
  }

  static constexpr const char* kDefaultFeatures =
      "bf16,h64,h128,mha,gqa,causal,window,decode,prefill,mixed,paged,long,splits";

  std::vector<std::string> names_;
  int64_t cases_ = props::kDefaultCases, seed_ = 1, only_case_ = kEveryCase, subject_ = kNoSubject;
  double minutes_ = 0;
  std::string shard_ = "1/1", junit_, failures_ = "lockstep-failures", features_ = kDefaultFeatures;
  bool list_ = false, fail_fast_ = false;
};

const Registered<CommandEntry> entry{{"check", "Try every property on random cases", make_command<Check>}};

}  // namespace
}  // namespace lockstep::cli
