// The simulator's model runner: a backend, its layers and its graphs, on one device.
#pragma once

#include "property_tests/serving/layers.h"

namespace lockstep::props::serving {

/// Names a token together with all that precedes it, and so fixes its q, k and v in every layer.
using TokenId = uint64_t;

struct Forward {
  BatchMode mode;
  std::vector<int64_t> rows, lengths;
  std::vector<int64_t> queries;  ///< Where the mode extends.
  std::vector<uint8_t> mask;
  std::vector<std::vector<TokenId>> tokens{{}};  ///< The queries of each draft step, or of the only one.
};

/// A query's output and LSE in each layer.
using Output = std::vector<std::string>;

class Engine {
 public:
  Engine(const Model& model, std::vector<LayerPlan> plans, int rows, int slots, Device device);

  /// Takes the scheduler's req_to_token and mapping.
  void update(const Tensor& table, const Tensor& mapping);
  /// Fills a page of a pool with NaN.
  void release(int page, bool window_pool);

  /// Eagerly if `graph_size` is 0, and otherwise padded, on the graph of that size: a CUDA graph on the GPU.
  /// The outputs are in the order of the tokens.
  std::vector<Output> run(const Forward& forward, int graph_size);

  /// `accepted` is accept_index for the verify that `forward` was.
  void accept(const Forward& forward, const Tensor& accepted);

 private:
  /// The tensors of a launch. A graph's never move.
  struct Launch {
    Fields batch;
    int64_t steps = 1, tokens = 0;
    std::vector<Tensor> fused;
    std::vector<AttentionResult> results;
    std::optional<gpu::Graph> graph;
  };

  [[nodiscard]] Fields batch_of(const Forward& forward, int graph_size) const;
  [[nodiscard]] Launch make_launch(const Fields& batch, int64_t steps, int64_t tokens) const;
  void load(const Launch& launch, const Fields& batch, const Forward& forward) const;
  void run_layers(const Launch& launch, gpu::Stream stream);
  [[nodiscard]] std::vector<Output> collect(const Launch& launch, const Forward& forward) const;
  Launch& replay(const Forward& forward, int graph_size);

  Model model_;
  std::vector<LayerPlan> plans_;
  int rows_;
  Fields config_;
  Backend backend_;
  std::vector<Layer> layers_;
  std::map<std::string, std::map<int, Launch>> graphs_;  ///< By mode and size.
};

}  // namespace lockstep::props::serving
