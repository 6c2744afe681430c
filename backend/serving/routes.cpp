#include "backend/serving/routes.h"

#include "metadata/error.h"

namespace lockstep {
namespace {

const PreparedBatch::Tables& tables_of(const PreparedBatch& batch, const Layer& layer) {
  return layer.in_window_pool && batch.window.page_table ? batch.window : batch.full;
}

/// A draft step's row of a matrix.
Tensor row_of(const Tensor& matrix, int64_t step) {
  if (!matrix) return {};
  require(0 <= step && step < matrix.shape[0], "step is {}; the prepared batch has {} step(s)", step,
          matrix.shape[0]);
  return matrix.slice(0, step, step + 1).reshape({matrix.shape[1]});
}

Tensor as_pages(const Tensor& cache, const char* name, int64_t page_size) {
  require(cache.present, "{} is missing", name);
  if (cache.rank() == 4 && cache.shape[1] == page_size) return cache;
  if (cache.rank() != 3) {
    refuse("{} has shape {}; it must be [slots, heads, size] or [pages, {}, heads, size]", name,
           to_string(cache.shape), page_size);
  }
  Tensor pages = cache;
  pages.shape = {cache.shape[0] / page_size, page_size, cache.shape[1], cache.shape[2]};
  pages.strides = {cache.strides[0] * page_size, cache.strides[0], cache.strides[1], cache.strides[2]};
  return pages;
}

/// MLA's latent and rotary parts, whether they are given apart or as one.
std::pair<Tensor, Tensor> split_latent(const Tensor& whole, const Tensor& rotary, const char* name,
                                       int64_t latent) {
  if (rotary) return {whole, rotary};
  if (!whole || whole.rank() < 3 || whole.shape[-1] <= latent) {
    refuse("{} has shape {}; it must have {} latent columns and then the rotary ones", name,
           to_string(whole.shape), latent);
  }
  return {whole.slice(-1, 0, latent), whole.slice(-1, latent, whole.shape[-1])};
}

void set_operands(AttentionArgs& args, const Layer& layer, const LayerCall& call, int64_t page_size) {
  const Tensor keys = as_pages(layer.k_cache, "k_cache", page_size);
  if (layer.latent_size > 0) {
    std::tie(args.qv, args.q) = split_latent(call.q, call.q_rope, "q", layer.latent_size);
    std::tie(args.v_cache, args.k_cache) = split_latent(keys, {}, "k_cache", layer.latent_size);
    return;
  }
  require(!call.q_rope && !call.k_rope,
          "q_rope and k_rope have no meaning in a layer whose latent_size is 0");
  args.q = call.q;
  args.k_cache = keys;
  args.v_cache = as_pages(layer.v_cache, "v_cache", page_size);
  if (keys.dtype != DType::e4m3) return;
  args.k_descale = layer.k_scale;
  args.v_descale = layer.v_scale;
}

}  // namespace

PreparedBatch::PreparedBatch(const Fields& batch, const Fields& outputs, const Fields& config)
    : cache_seqlens(tensor_field(outputs, "cache_seqlens")),
      cu_seqlens_q(tensor_field(outputs, "cu_seqlens_q")),
      cache_leftpad(tensor_field(outputs, "cache_leftpad")),
      tail_lens(tensor_field(outputs, "tail_lens")),
      encoder_seqlens(tensor_field(outputs, "encoder_seqlens")),
      encoder_page_table(tensor_field(outputs, "encoder_page_table")),
      full{tensor_field(outputs, "page_table"), tensor_field(outputs, "tail_slots"),
           tensor_field(outputs, "store_slots")},
      window{tensor_field(outputs, "swa_page_table"), tensor_field(outputs, "swa_tail_slots"),
             tensor_field(outputs, "swa_store_slots")},
      mapping(tensor_field(config, "full_to_swa_index_mapping")),
      page_size(integer_field(config, "page_size", 1)),
      max_queries(cu_seqlens_q ? queries() / cache_seqlens.shape[1] : 0),
      speculative(std::get<std::string>(batch.at("forward_mode")) == "TARGET_VERIFY" ||
                  integer_field(batch, "is_draft_decode", 0) != 0) {}

LayerCall trimmed(const PreparedBatch& batch, LayerCall call) {
  const auto trim = [&](Tensor& tensor, int axis) {
    if (tensor.rank() > axis && tensor.shape[axis] > batch.queries()) tensor.shape[axis] = batch.queries();
  };
  for (Tensor* tensor : {&call.q, &call.q_rope, &call.result.out}) trim(*tensor, 0);
  trim(call.result.lse, 1);
  if (call.out_cache_loc) return call;
  for (Tensor* tensor : {&call.k, &call.k_rope, &call.v}) trim(*tensor, 0);
  return call;
}

AttentionArgs layer_args(const Layer& layer) {
  AttentionArgs args{.sinks = layer.sinks,
                     .softmax_scale = layer.scaling,
                     .causal = layer.kind == LayerKind::causal,
                     .softcap = layer.logit_cap,
                     .xai_temperature_len = layer.xai_temperature_len};
  if (layer.kind == LayerKind::cross) return args;
  args.window_left = args.window_right = layer.sliding_window_size;
  args.attention_chunk = layer.attention_chunk_size;
  return args;
}

AttentionArgs attention_args(const PreparedBatch& batch, const Layer& layer, const LayerCall& call) {
  AttentionArgs args = layer_args(layer);
  set_operands(args, layer, call, batch.page_size);
  const int64_t tokens = batch.queries();
  if (args.q.rank() != 3 || args.q.shape[0] != tokens) {
    refuse("q has shape {}; the prepared batch needs [{}, heads, size]", to_string(args.q.shape), tokens);
  }
  args.cu_seqlens_q = batch.cu_seqlens_q;
  args.max_seqlen_q = batch.max_queries;
  if (layer.kind == LayerKind::cross) {
    require(batch.encoder_seqlens.present,
            "encoder_lens is missing from the batch; a cross-attention layer needs it");
    require(layer.xai_temperature_len <= 0 && !layer.in_window_pool,
            "xai_temperature_len and in_window_pool have no meaning in a cross-attention layer");
    args.page_table = batch.encoder_page_table;
    args.cache_seqlens = batch.encoder_seqlens;
    return args;
  }
  require(layer.kind == LayerKind::causal || !batch.speculative,
          "an encoder-only layer has no meaning in a verify or a draft decode");
  const PreparedBatch::Tables& tables = tables_of(batch, layer);
  args.page_table = tables.page_table;
  args.cache_seqlens = row_of(batch.cache_seqlens, call.step);
  args.cache_leftpad = batch.cache_leftpad;
  args.tail_slots = tables.tail_slots;
  args.tail_lens = row_of(batch.tail_lens, call.step);
  return args;
}

StoreArgs store_args(const PreparedBatch& batch, const Layer& layer, const LayerCall& call) {
  require(layer.kind != LayerKind::cross || call.out_cache_loc,
          "out_cache_loc is missing; a cross-attention layer's k needs it");
  const Tensor loc =
      call.out_cache_loc ? call.out_cache_loc : row_of(tables_of(batch, layer).store_slots, call.step);
  StoreArgs args{loc, call.k, call.v, layer.k_cache, layer.v_cache, layer.k_scale, layer.v_scale};
  if (layer.latent_size > 0) {
    const auto [latent, rotary] = split_latent(call.k, call.k_rope, "k", layer.latent_size);
    args = mla_store(loc, latent, rotary, layer.k_cache);
  }
  if (call.out_cache_loc && layer.in_window_pool) args.mapping = batch.mapping;
  return args;
}

}  // namespace lockstep
