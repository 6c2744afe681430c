// A server's life at random. Whatever happens to a request, each token's output must have the bits that one
// prefill of its history, alone and on the CPU, gives.
#include <numeric>
#include <unordered_map>

#include "property_tests/property.h"
#include "property_tests/serving/engine.h"
#include "property_tests/serving/pages.h"

namespace lockstep::props::serving {
namespace {

constexpr int kRows = 4;

using History = std::vector<TokenId>;

struct Request {
  History tokens;  ///< Empty if the row is free.
  int cached = 0;

  [[nodiscard]] int length() const { return static_cast<int>(tokens.size()); }
};

class Simulator {
 public:
  Simulator(Trial& trial, const Model& model, const std::vector<LayerPlan>& plans)
      : trial_(trial),
        rng_(trial.rng("tokens")),
        model_(model),
        plans_(plans),
        engine_(model, plans, kRows, pool_slots(model, kRows), trial.device()),
        pages_(model, kRows, trial.rng("pages"),
               [this](int page, bool window) { engine_.release(page, window); }) {}

  void step() {
    const int row = trial_.between("row", 0, kRows - 1);
    if (requests_[row].tokens.empty()) arrive(row);
    constexpr std::array kEvents{&Simulator::prefill,   &Simulator::prefill,  &Simulator::prefill,
                                 &Simulator::decode,    &Simulator::decode,   &Simulator::speculate,
                                 &Simulator::speculate, &Simulator::speculate};
    const int event = trial_.between("event", 0, kEvents.size() + 1);
    if (event < std::ssize(kEvents)) {
      (this->*kEvents.at(event))();
    } else {
      evict(row, trial_.one_in("finished", 2));
    }
    if (!model_.mapped) return;
    for (int other = 0; other < kRows; ++other)
      pages_.evict_window(other, requests_[other].cached - model_.window);
  }

  void finish() {
    for (const Request& request : requests_) histories_.push_back(request.tokens);
    for (const History& history : histories_) {
      if (!history.empty()) compare_with_prefill(history);
    }
  }

 private:
  [[nodiscard]] int longest() const { return model_.context - model_.draft_room(); }

  void arrive(int row) {
    Request& request = requests_[row];
    const int length = trial_.between("prompt", 1, longest() * 3 / 4 + 1);
    const Request& donor = requests_[trial_.between("donor", 0, kRows - 1)];
    request.cached =
        pages_.share(row, static_cast<int>(&donor - requests_.data()), std::min(donor.cached, length - 1));
    if (request.cached > 0) trial_.tag("shared prefix");
    request.tokens = History(donor.tokens.begin(), donor.tokens.begin() + request.cached);
    while (request.length() < length) request.tokens.push_back(rng_.next());
  }

  /// A request that has not finished comes back, and is prefilled afresh.
  void evict(int row, bool finished) {
    trial_.tag(finished ? "finished" : "evicted");
    pages_.resize(row, 0);
    requests_[row].cached = 0;
    if (finished) histories_.push_back(std::exchange(requests_[row].tokens, {}));
  }

  /// Most of the rows whose requests are being prefilled, or else can generate, in any order.
  std::vector<int> choose(bool prefilling) {
    std::vector<int> rows;
    for (int row = 0; row < kRows; ++row) {
      const Request& r = requests_[row];
      const bool fits =
          prefilling ? r.cached < r.length() : r.cached > 0 && r.cached == r.length() && r.cached < longest();
      if (fits && !trial_.one_in("waits", 5)) rows.push_back(row);
    }
    rng_.shuffle(rows);
    return rows;
  }

  /// Adds a request's next `count` tokens to a batch whose lengths include the new tokens.
  void advance(Forward& forward, int row, int count) {
    Request& request = requests_[row];
    if (request.cached == request.length()) request.tokens.push_back(rng_.next());
    std::copy_n(request.tokens.begin() + request.cached, count, std::back_inserter(forward.tokens[0]));
    request.cached += count;
    pages_.resize(row, request.cached);
    forward.rows.push_back(row);
    forward.lengths.push_back(request.cached);
    forward.queries.push_back(count);
  }

  void prefill() {
    const std::vector<int> decoding = trial_.one_in("mixed", 3) ? choose(false) : std::vector<int>();
    Forward forward{{decoding.empty() ? "EXTEND" : "MIXED"}};
    for (const int row : choose(true)) {
      const int rest = requests_[row].length() - requests_[row].cached;
      advance(forward, row, trial_.one_in("chunked", 3) ? trial_.between("chunk", 1, rest) : rest);
    }
    for (const int row : decoding) advance(forward, row, 1);
    launch(forward, false);
  }

  void decode() {
    Forward forward;
    for (const int row : choose(false)) advance(forward, row, 1);
    launch(forward, true);
  }

  void speculate() {
    Forward forward;
    for (const int row : choose(false)) {
      pages_.resize(row, requests_[row].cached + model_.draft_room());
      forward.rows.push_back(row);
      forward.lengths.push_back(requests_[row].cached);
    }
    if (forward.rows.empty()) return prefill();
    draft(forward);
    const std::vector<int> accepted = verify(forward);
    // The draft model catches up. Here it is the same model, so the tokens' outputs must come again.
    Forward again{{"DRAFT_EXTEND"}};
    for (size_t b = 0; b < accepted.size(); ++b) {
      const auto row = static_cast<int>(forward.rows[b]);
      requests_[row].cached = requests_[row].length() - accepted[b];
      advance(again, row, accepted[b]);
    }
    if (trial_.one_in("draft extend", 2)) launch(again, true);
  }

  void draft(Forward forward) {
    forward.mode.drafts = true;
    forward.tokens.assign(model_.steps - 1, History(forward.rows.size() * model_.topk));
    for (History& step : forward.tokens) std::ranges::generate(step, [&] { return rng_.next(); });
    launch(forward, true);
    const int64_t branch = rng_.below(std::ssize(forward.tokens[0]));
    History& history = histories_.emplace_back(requests_[forward.rows[branch / model_.topk]].tokens);
    for (const History& step : forward.tokens) history.push_back(step[branch]);
  }

  /// Commits a random path of each request's tree, and gives their lengths.
  std::vector<int> verify(Forward forward) {
    const int nodes = model_.draft_tokens;
    const int deepest = model_.steps + 1;
    forward.mode = {"TARGET_VERIFY"};
    std::vector<int64_t> index;
    std::vector<int> accepted;
    for (const int64_t row : forward.rows) {
      Request& request = requests_[row];
      const std::vector<int> parents = random_tree(nodes, model_.topk == 1, rng_);
      append_tree_mask(forward.mask, request.cached, parents);
      const int64_t root = std::ssize(forward.tokens[0]);
      std::generate_n(std::back_inserter(forward.tokens[0]), nodes, [&] { return rng_.next(); });
      std::vector<int64_t> path;
      for (int node = trial_.between("accepted", 0, nodes - 1); node >= 0; node = parents[node])
        path.insert(path.begin(), root + node);
      path.resize(std::min<size_t>(path.size(), deepest));
      for (const int64_t node : path) request.tokens.push_back(forward.tokens[0][node]);
      accepted.push_back(static_cast<int>(path.size()));
      path.resize(deepest, -1);
      index.insert(index.end(), path.begin(), path.end());
    }
    launch(forward, true);
    engine_.accept(forward, index_tensor(index).reshape({std::ssize(forward.rows), deepest}));
    return accepted;
  }

  void launch(const Forward& forward, bool has_graph) {
    if (forward.rows.empty()) return;
    const bool replays = has_graph && !trial_.one_in("eager", 3);
    const std::string kind = fmt::format("{}{}{}", forward.mode.drafts ? "draft " : "", forward.mode.name,
                                         replays ? " graph" : "");
    trial_.tag(kind);
    trial_.note(fmt::format("{}; {} of {} token(s)", trial_.note(), kind, forward.tokens[0].size()));
    engine_.update(pages_.table(), pages_.mapping());
    const int graph_size = forward.rows.size() > kRows / 2 ? kRows : kRows / 2;
    const std::vector<Output> outputs = engine_.run(forward, replays ? graph_size : 0);
    auto output = outputs.begin();
    for (const History& step : forward.tokens) {
      for (const TokenId token : step) seen_.emplace(token, Seen{kind, *output++});
    }
  }

  void compare_with_prefill(const History& history) const {
    const auto length = static_cast<int>(history.size());
    Engine alone({.context = length, .window = model_.window, .chunk = model_.chunk}, plans_, 1, length,
                 Device::cpu);
    const Tensor slots = Tensor::zeros(DType::i32, {1, length});
    std::iota(slots.as<int32_t>(), slots.as<int32_t>() + length, 0);
    alone.update(slots, {});
    const std::vector<Output> expected = alone.run({{"EXTEND"}, {0}, {length}, {length}, {}, {history}}, 0);
    for (int position = 0; position < length; ++position) {
      for (auto [seen, end] = seen_.equal_range(history[position]); seen != end; ++seen) {
        for (size_t l = 0; l < plans_.size(); ++l) {
          expect(seen->second.output[l] == expected[position][l],
                 "in layer {} ({}), token {} from {} differs from one prefill", l, name_of(plans_[l].type),
                 position, seen->second.kind);
        }
      }
    }
  }

  struct Seen {
    std::string kind;
    Output output;
  };

  Trial& trial_;
  Rng rng_;
  Model model_;
  std::vector<LayerPlan> plans_;
  Engine engine_;
  Pages pages_;
  std::array<Request, kRows> requests_;
  std::vector<History> histories_;  ///< Of the finished requests, and of a branch of each draft.
  std::unordered_multimap<TokenId, Seen> seen_;
};

void serve(Trial& trial) {
  // The longest contexts pass the end of a segment.
  Model model = draw_model(trial, trial.one_in("long", 25) ? 1600 : trial.pick("longest", {20, 60, 200}));
  model.encodes = false;
  model.mapped = model.mapped && model.window >= 0;
  if (model.topk > 1) trial.tag("trees");
  std::vector<LayerPlan> plans(trial.between("layers", 1, 3));
  for (LayerPlan& plan : plans) plan = draw_layer(trial, model);
  trial.note(to_string(model.config()));
  Simulator simulator(trial, model, plans);
  for (int events = trial.between("events", 1, 24); events > 0; --events) simulator.step();
  simulator.finish();
}

const Registered<Property> simulator{
    {.name = "backend/simulator",
     .claim = "However requests are served, each token has the bits of one prefill of its history",
     .body = serve,
     .cost = 20,
     .exclusive = true}};

}  // namespace
}  // namespace lockstep::props::serving
