// Checks an attention call's types, shapes and scalars.
#include <cmath>

#include "metadata/attention/args.h"
#include "metadata/error.h"
#include "metadata/float_environment.h"
#include "metadata/tensor_checks.h"

namespace lockstep {
namespace {

Extents with_width(Extents shape, int64_t width) {
  shape[-1] = width;
  return shape;
}

/// A tensor of rank 3 has no outer axis.
Vectors vectors(const Tensor& tensor, const char* name) {
  require(tensor.present, "{} is missing", name);
  if (tensor.rank() != 3 && tensor.rank() != 4) {
    refuse("{} has shape {}; it must have 3 or 4 dimensions", name, to_string(tensor.shape));
  }
  require(tensor.dtype == DType::bf16 || tensor.dtype == DType::f16 || tensor.dtype == DType::e4m3,
          "{} has type {}; it must be bfloat16, float16 or float8_e4m3fn", name, name_of(tensor.dtype));
  const int64_t width = tensor.shape[-1];
  require(width > 0 && width % 8 == 0 && width <= kMaxLatentSize + kMaxRotarySize,
          "{} has head size {}; it must be a multiple of 8 up to {} (MLA: {} + {})", name, width,
          kMaxHeadSize, kMaxLatentSize, kMaxRotarySize);
  if (tensor.strides[-1] != 1 && tensor.elements() > 0) {
    refuse("{} has strides {}; its last axis must be contiguous", name, to_string(tensor.strides));
  }
  const auto step = [&](int axis) {
    return tensor.shape[axis] > 1 ? tensor.strides[axis] * size_of(tensor.dtype) : 0;
  };
  return {tensor.as<char>(), tensor.rank() == 4 ? step(0) : 0, step(-3),
          step(-2),          static_cast<int>(width),          tensor.dtype};
}

/// Moves the first `width` columns of `whole` to the result.
Vectors split_off(Vectors& whole, int width) {
  Vectors front = whole;
  front.width = width;
  whole.data += int64_t{width} * size_of(whole.dtype);
  whole.width -= width;
  return front;
}

void describe_latent(const AttentionArgs& a, AttentionProblem& p) {
  if (a.qv) {
    p.qv = vectors(a.qv, "qv");
    require_type(a.qv, "qv", a.q.dtype);
    require_shape(a.qv, "qv", with_width(a.q.shape, p.v.width));
  } else {
    require(
        p.v.data == p.k.data && p.v.width < p.k.width && p.v.outer_bytes == p.k.outer_bytes &&
            p.v.row_bytes == p.k.row_bytes && p.v.head_bytes == p.k.head_bytes,
        "head sizes are {} (q) and {} (v_cache); above {} only absorbed MLA is possible: pass qv, or make "
        "v_cache a view of k_cache's first columns",
        p.k.width, p.v.width, kMaxHeadSize);
    p.qv = split_off(p.q, p.v.width);
    split_off(p.k, p.v.width);
  }
  require(p.v.width <= kMaxLatentSize && p.k.width <= kMaxRotarySize,
          "MLA has {} latent and {} rotary columns; the limits are {} and {}", p.v.width, p.k.width,
          kMaxLatentSize, kMaxRotarySize);
}

void describe_operands(const AttentionArgs& a, AttentionProblem& p) {
  p.q = vectors(a.q, "q");
  p.k = vectors(a.k_cache, "k_cache");
  p.v = vectors(a.v_cache, "v_cache");
  p.compute_type = a.q.dtype == DType::e4m3 ? DType::bf16 : a.q.dtype;
  require(a.k_cache.dtype == a.q.dtype || a.k_cache.dtype == DType::e4m3,
          "k_cache has type {}; it must be float8_e4m3fn or q's type, {}", name_of(a.k_cache.dtype),
          name_of(a.q.dtype));
  require_type(a.v_cache, "v_cache", a.k_cache.dtype);
  require(p.k.width == p.q.width, "k_cache has head size {}, but q has {}", p.k.width, p.q.width);
  require_shape(a.v_cache, "v_cache", with_width(a.k_cache.shape, p.v.width));
  p.heads = count(a.q.shape[-2], "the number of query heads", 1 << 12);
  p.kv_heads = count(a.k_cache.shape[-2], "the number of KV heads");
  require(p.heads > 0 && p.kv_heads > 0 && p.heads % p.kv_heads == 0,
          "q has {} heads, which is not a positive multiple of k_cache's {}", p.heads, p.kv_heads);
  p.group = p.heads / p.kv_heads;
  p.latent = a.qv || p.k.width > kMaxHeadSize || p.v.width > kMaxHeadSize;
  if (p.latent) describe_latent(a, p);
}

void describe_queries(const AttentionArgs& a, AttentionProblem& p) {
  if (a.cu_seqlens_q.present != (a.q.rank() == 3)) {
    refuse(
        "q has shape {}; it must be [tokens, heads, size] with cu_seqlens_q, and [batch, queries, heads, "
        "size] without",
        to_string(a.q.shape));
  }
  p.cu_seqlens_q = index_list(a.cu_seqlens_q, "cu_seqlens_q");
  require(!a.cu_seqlens_q || a.cu_seqlens_q.shape[0] > 0,
          "cu_seqlens_q is empty; it needs batch + 1 entries");
  p.batch = count(a.cu_seqlens_q ? a.cu_seqlens_q.shape[0] - 1 : a.q.shape[0], "the batch size", 1 << 24);
  p.queries = a.cu_seqlens_q ? 0 : count(a.q.shape[1], "the number of queries");
  p.tokens = count(a.cu_seqlens_q ? a.q.shape[0] : int64_t{p.batch} * p.queries, "the number of queries");
  count(int64_t{p.tokens} * p.heads, "queries x heads", kMaxPosition);
}

void describe_cache(const AttentionArgs& a, AttentionProblem& p) {
  const bool has_pages = a.k_cache.rank() == 4;
  p.pages = count(a.k_cache.shape[0], "the number of pages");
  p.page_size = has_pages ? count(a.k_cache.shape[1], "the page size") : 1;
  const int slots = count(int64_t{p.pages} * p.page_size, "the number of slots in k_cache");
  if (p.form == KeyForm::packed || p.form == KeyForm::dense) {
    if (has_pages != (p.form == KeyForm::dense)) {
      refuse(
          "k_cache has shape {}; without page_table it must be [slots, heads, size] with cu_seqlens_k, and "
          "[batch, keys, heads, size] without",
          to_string(a.k_cache.shape));
    }
    if (!has_pages) p.pages = 1, p.page_size = slots;
  } else {
    require(p.page_size > 0, "k_cache has page size 0");
    if (!has_pages) {
      std::swap(p.k.outer_bytes, p.k.row_bytes);
      std::swap(p.v.outer_bytes, p.v.row_bytes);
    }
  }
}

void describe_keys(const AttentionArgs& a, AttentionProblem& p) {
  require(a.kv_indptr.present == a.kv_indices.present, "kv_indptr and kv_indices must be given together");
  require(int{a.page_table.present} + int{a.cu_seqlens_k.present} + int{a.kv_indptr.present} <= 1,
          "give only one of page_table, cu_seqlens_k and kv_indptr");
  p.form = KeyForm::dense;
  if (a.page_table) p.form = KeyForm::paged;
  if (a.cu_seqlens_k) p.form = KeyForm::packed;
  if (a.kv_indptr) p.form = KeyForm::csr;
  describe_cache(a, p);

  p.table_rows = p.batch;
  p.columns = p.page_size;
  if (p.form == KeyForm::paged) {
    require(a.cache_seqlens.present, "cache_seqlens is missing; page_table needs it");
    p.table = index_matrix(a.page_table, "page_table", a.cache_batch_idx ? kAnySize : p.batch);
    p.table_rows = count(a.page_table.shape[0], "the number of rows in page_table");
    p.columns = int64_t{count(a.page_table.shape[1], "the width of page_table")} * p.page_size;
  } else if (p.form == KeyForm::dense) {
    require(a.cache_batch_idx || p.pages >= p.batch,
            "k_cache holds {} sequences, but the batch has {}; is page_table missing?", p.pages, p.batch);
    p.table_rows = p.pages;
  } else {
    require(!a.cache_batch_idx, "cache_batch_idx has no meaning with cu_seqlens_k or kv_indptr");
    p.key_starts = a.kv_indptr ? index_list(a.kv_indptr, "kv_indptr", p.batch + 1)
                               : index_list(a.cu_seqlens_k, "cu_seqlens_k", p.batch + 1);
    p.table = index_list(a.kv_indices, "kv_indices");
    if (a.kv_indices) p.columns = a.kv_indices.shape[0];
  }
  p.cache_seqlens = index_list(a.cache_seqlens, "cache_seqlens", p.batch);
  p.cache_batch_idx = index_list(a.cache_batch_idx, "cache_batch_idx", p.batch);
  p.cache_leftpad = index_list(a.cache_leftpad, "cache_leftpad", p.batch);
  p.key_offsets = index_list(a.key_offsets, "key_offsets", p.batch);
  p.query_offsets = index_list(a.query_offsets, "query_offsets", p.batch);
}

void describe_masks(const AttentionArgs& a, AttentionProblem& p) {
  require(a.tail_slots.present == a.tail_lens.present, "tail_slots and tail_lens must be given together");
  require(a.custom_mask.present == a.mask_indptr.present,
          "custom_mask and mask_indptr must be given together");
  require(a.tail_slots || a.key_part == KeyPart::all, "key_part has no meaning without tail_slots");
  require(!a.tail_slots || !a.custom_mask, "tail_slots and custom_mask both describe the tree; give one");
  require(!a.query_offsets || !(a.tail_slots || a.custom_mask),
          "query_offsets has no meaning with tail_slots or custom_mask, which fix the queries' positions");
  p.tail_slots = index_matrix(a.tail_slots, "tail_slots", p.tokens);
  p.tail_lens = index_list(a.tail_lens, "tail_lens", p.tokens);
  p.max_tail = a.tail_slots ? count(a.tail_slots.shape[1], "the width of tail_slots", 1 << 16) : 0;
  p.key_part = a.key_part;
  p.mask_indptr = index_list(a.mask_indptr, "mask_indptr", p.batch + 1);
  if (a.custom_mask) {
    require_type(a.custom_mask, "custom_mask", DType::u8);
    require(a.custom_mask.is_contiguous(), "custom_mask must be contiguous");
    p.mask = a.custom_mask.as<uint8_t>();
    p.mask_size = a.custom_mask.elements();
  }
  const auto bound = [](int64_t radius) {
    return radius < 0 || radius > kMaxPosition ? -1 : static_cast<int>(radius);
  };
  p.left = bound(a.window_left);
  p.right = a.causal && !a.custom_mask ? 0 : bound(a.window_right);
  require(a.attention_chunk >= 0, "attention_chunk is {}; it must not be negative", a.attention_chunk);
  p.chunk = count(a.attention_chunk, "attention_chunk", kMaxPosition);
}

Descale descale(const Tensor& tensor, const char* name, const AttentionProblem& p) {
  if (!tensor) return {};
  require_type(tensor, name, DType::f32);
  if (tensor.elements() == 1) return {tensor.as<float>(), 0, 0};
  require_shape(tensor, name, {p.batch, p.kv_heads});
  return {tensor.as<float>(), tensor.strides[0], tensor.strides[1]};
}

void describe_scores(const AttentionArgs& a, AttentionProblem& p) {
  const DefaultFloatEnvironment environment;
  const double scale = a.softmax_scale.value_or(1 / std::sqrt(p.q.width + p.qv.width));
  require(std::abs(scale) <= 1e30, "softmax_scale is {}; it must be finite, within 1e30", scale);
  require(a.softcap == 0 || (a.softcap >= 1e-30 && a.softcap <= 1e30),
          "softcap is {}; it must be 0 (off) or positive, from 1e-30 to 1e30", a.softcap);
  require(a.xai_temperature_len >= -1 && a.xai_temperature_len != 1,
          "xai_temperature_len is {}; it must be at least 2, or 0 or -1 (off)", a.xai_temperature_len);
  require(a.num_splits >= 0, "num_splits is {}; it must not be negative", a.num_splits);
  require(a.max_seqlen_q >= 0, "max_seqlen_q is {}; it must not be negative", a.max_seqlen_q);
  p.scale = static_cast<float>(scale);
  p.softcap = static_cast<float>(a.softcap);
  p.temperature_len = count(std::max<int64_t>(a.xai_temperature_len, 0), "xai_temperature_len");
  p.q_descale = descale(a.q_descale, "q_descale", p);
  p.k_descale = descale(a.k_descale, "k_descale", p);
  p.v_descale = descale(a.v_descale, "v_descale", p);
  if (a.sinks) {
    const DType type = a.sinks.dtype;
    require(type == DType::f32 || type == DType::bf16 || type == DType::f16,
            "sinks has type {}; it must be float32, bfloat16 or float16", name_of(type));
    require_shape(a.sinks, "sinks", {p.heads});
    p.sinks = {a.sinks.as<char>(), 0, 0, a.sinks.strides[0] * size_of(type), 1, type};
  }
}

}  // namespace

AttentionProblem describe(const AttentionArgs& args) {
  for (const auto& [name, member] : kAttentionTensors) require_device(args.*member, name, args.q.device, "q");
  AttentionProblem p;
  describe_operands(args, p);
  describe_queries(args, p);
  describe_keys(args, p);
  p.by_group = Divisor(p.group);
  p.by_page_size = Divisor(std::max(p.page_size, 1));
  describe_masks(args, p);
  describe_scores(args, p);
  return p;
}

ResultLayout result_layout(const AttentionArgs& args) {
  const Extents& q = args.q.shape;
  return {args.q.dtype == DType::e4m3 ? DType::bf16 : args.q.dtype, with_width(q, args.v_cache.shape[-1]),
          q.rank() == 3 ? Extents{q[1], q[0]} : Extents{q[0], q[2], q[1]}};
}

AttentionProblem describe(const AttentionArgs& args, const AttentionResult& result) {
  AttentionProblem p = describe(args);
  const ResultLayout layout = result_layout(args);
  p.out = vectors(result.out, "out");
  require_device(result.out, "out", args.q.device, "q");
  require_type(result.out, "out", layout.out_type);
  require_shape(result.out, "out", layout.out_shape);
  if (const Tensor& lse = result.lse) {
    require_device(lse, "lse", args.q.device, "q");
    require_type(lse, "lse", DType::f32);
    require_shape(lse, "lse", layout.lse_shape);
    constexpr int64_t kSize = sizeof(float);
    p.lse = {lse.as<char>(),
             lse.rank() == 3 ? lse.strides[0] * kSize : 0,
             lse.strides[-1] * kSize,
             lse.strides[-2] * kSize,
             1,
             DType::f32};
  }
  return p;
}

}  // namespace lockstep
