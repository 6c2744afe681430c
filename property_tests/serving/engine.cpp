#include "property_tests/serving/engine.h"

namespace lockstep::props::serving {
namespace {

Fields config_of(const Model& model, int rows, int slots, Device device) {
  Fields config = model.config();
  config["req_to_token"] = zeros_on(device, DType::i32, {rows, model.context});
  if (model.mapped) config["full_to_swa_index_mapping"] = zeros_on(device, DType::i64, {slots + 1});
  return config;
}

/// To the front of a buffer on either device.
void copy_into(const Tensor& buffer, const Tensor& host) {
  if (buffer.device == Device::cuda)
    return gpu::copy(host, Tensor::view(buffer.data, host.dtype, host.shape, Device::cuda));
  std::copy_n(host.as<char>(), host.bytes(), buffer.as<char>());
}

std::string bytes_of(const Tensor& tensor) {
  const Tensor packed = tensor.clone();
  return {packed.as<char>(), static_cast<size_t>(packed.bytes())};
}

}  // namespace

Engine::Engine(const Model& model, std::vector<LayerPlan> plans, int rows, int slots, Device device)
    : model_(model),
      plans_(std::move(plans)),
      rows_(rows),
      config_(config_of(model, rows, slots, device)),
      backend_(config_, small_workspace(device)) {
  for (const LayerPlan& plan : plans_) {
    Layer& layer = layers_.emplace_back(to_device(device, make_layer(plan, model, slots)));
    layer.in_window_pool = model.mapped && plan.type == audit::LayerType::window;
  }
}

void Engine::update(const Tensor& table, const Tensor& mapping) {
  copy_into(tensor_field(config_, "req_to_token"), table);
  if (model_.mapped) copy_into(tensor_field(config_, "full_to_swa_index_mapping"), mapping);
}

void Engine::release(int page, bool window_pool) {
  const int64_t first = int64_t{page} * model_.page_size;
  for (const Layer& layer : layers_) {
    for (const PooledCache& pooled : caches_of(layer)) {
      if (pooled.in_window_pool == window_pool)
        poison(pooled.cache.slice(0, first, first + model_.page_size));
    }
  }
}

Fields Engine::batch_of(const Forward& forward, int graph_size) const {
  const size_t size = graph_size > 0 ? graph_size : forward.rows.size();
  const auto padded = [&](std::vector<int64_t> values, int64_t fill) {
    values.resize(size, fill);
    return index_tensor(values);
  };
  Fields batch = forward.mode.fields();
  batch["req_pool_indices"] = padded(forward.rows, forward.rows[0]);  // Stale, and a live request's.
  batch["seq_lens"] = padded(forward.lengths, kGraphFillLength);
  batch["raw_bs"] = index_tensor({std::ssize(forward.rows)});
  if (forward.mode.extends()) batch["extend_seq_lens"] = padded(forward.queries, model_.steps + 1);
  std::vector<uint8_t> mask = forward.mask;
  if (graph_size > 0) mask.resize(size * model_.draft_tokens * model_.context);
  if (forward.mode.is("TARGET_VERIFY")) batch["custom_mask"] = Tensor::of(DType::u8, mask);
  return batch;
}

Engine::Launch Engine::make_launch(const Fields& batch, int64_t steps, int64_t tokens) const {
  Launch launch{to_device(backend_.device(), batch), steps, tokens};
  for (const LayerPlan& plan : plans_) {
    launch.fused.push_back(zeros_on(backend_.device(), plan.dtype, plan.fused_shape(steps * tokens)));
    launch.results.push_back(plan.blank_result(steps * tokens, backend_.device()));
  }
  return launch;
}

void Engine::load(const Launch& launch, const Fields& batch, const Forward& forward) const {
  for (const auto& [name, field] : batch) {
    const auto* values = std::get_if<Tensor>(&field);
    if (values != nullptr) copy_into(tensor_field(launch.batch, name), values->clone());
  }
  for (size_t l = 0; l < plans_.size(); ++l) {
    const Tensor fused = Tensor::zeros(plans_[l].dtype, launch.fused[l].shape);
    poison(fused);
    for (int64_t step = 0; step < launch.steps; ++step) {
      int64_t row = step * launch.tokens;
      for (const TokenId token : forward.tokens[step]) {
        Rng rng(token + l);
        copy_into(fused.slice(0, row, row + 1), normal_tensor(rng, fused.dtype, plans_[l].fused_shape(1)));
        ++row;
      }
    }
    copy_into(launch.fused[l], fused);
  }
}

void Engine::run_layers(const Launch& launch, gpu::Stream stream) {
  for (int64_t step = 0; step < launch.steps; ++step) {
    const auto part = [&](const Tensor& tensor, int axis) {
      return tensor.slice(axis, step * launch.tokens, (step + 1) * launch.tokens);
    };
    for (size_t l = 0; l < plans_.size(); ++l) {
      LayerCall call = plans_[l].call(part(launch.fused[l], 0),
                                      {part(launch.results[l].out, 0), part(launch.results[l].lse, 1)});
      call.step = step;
      backend_.forward(layers_[l], call, stream);
    }
  }
}

std::vector<Output> Engine::collect(const Launch& launch, const Forward& forward) const {
  backend_.check();
  const auto real = std::ssize(forward.tokens[0]);
  std::vector<Output> outputs(launch.steps * real);
  for (const AttentionResult& result : launch.results) {
    const Tensor out = to_device(Device::cpu, result.out);
    const Tensor lse = to_device(Device::cpu, result.lse);
    for (int64_t i = 0; i < std::ssize(outputs); ++i) {
      const int64_t row = i / real * launch.tokens + i % real;
      outputs[i].push_back(bytes_of(out.slice(0, row, row + 1)) + bytes_of(lse.slice(1, row, row + 1)));
    }
  }
  return outputs;
}

Engine::Launch& Engine::replay(const Forward& forward, int graph_size) {
  const BatchMode mode = forward.mode;
  const Fields batch = batch_of(forward, graph_size);
  const auto [sizes, fresh_mode] = graphs_.try_emplace(mode.drafts ? "draft" : mode.name);
  if (fresh_mode) backend_.init_graph_state(mode.fields(), rows_);
  if (!sizes->second.contains(graph_size)) {
    const auto each =
        mode.extends() ? model_.steps + 1 : std::ssize(forward.tokens[0]) / std::ssize(forward.rows);
    sizes->second[graph_size] = make_launch(batch, std::ssize(forward.tokens), graph_size * each);
  }
  Launch& launch = sizes->second[graph_size];
  const auto record = [&](gpu::Stream stream) {
    backend_.capture(mode.fields(), graph_size);
    backend_.replay(launch.batch, stream);
    run_layers(launch, stream);
  };
  load(launch, batch, forward);
  if (backend_.device() == Device::cpu) {
    record(nullptr);
  } else {
    if (!launch.graph) launch.graph.emplace(record);
    launch.graph->replay();
  }
  return launch;
}

std::vector<Output> Engine::run(const Forward& forward, int graph_size) {
  if (graph_size > 0) return collect(replay(forward, graph_size), forward);
  const Fields batch = batch_of(forward, 0);
  const Launch launch = make_launch(batch, std::ssize(forward.tokens), std::ssize(forward.tokens[0]));
  load(launch, {}, forward);
  backend_.prepare(launch.batch);
  run_layers(launch, nullptr);
  return collect(launch, forward);
}

void Engine::accept(const Forward& forward, const Tensor& accepted) {
  Fields batch = config_;
  batch.merge(to_device(backend_.device(), Fields{{"req_pool_indices", index_tensor(forward.rows)},
                                                  {"seq_lens", index_tensor(forward.lengths)},
                                                  {"accept_index", accepted}}));
  std::vector<PooledCache> caches;
  for (const Layer& layer : layers_) std::ranges::copy(caches_of(layer), std::back_inserter(caches));
  move_accepted_paths(batch, caches, backend_.flag());
  backend_.check();
}

}  // namespace lockstep::props::serving
