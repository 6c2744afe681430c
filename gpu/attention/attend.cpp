#include "gpu/attention/attend.h"

#include "gpu/attention/decode/launch.h"
#include "gpu/attention/geometry.h"
#include "gpu/attention/tensor_map.h"
#include "metadata/attention/workspace.h"
#include "metadata/error.h"

namespace lockstep::gpu::attention {
namespace {

static_assert(sizeof(WorkspaceHeader) <= kWorkspaceHeaderBytes && sizeof(SplitRow) == 32);
static_assert(2 * geometry_of(HeadClass::latent).folded_bytes() <= kFoldedBytesPerWorker);

/// The keys and values that concurrent tiles should share, out of an L2 cache of 50 MiB.
constexpr int kCachedBytes = 24 << 20;

/// The pool is addressed by 31-bit offsets.
constexpr int64_t kMaxPoolBytes = int64_t{1} << 31;

void require_aligned(const Vectors& vectors, const char* name) {
  const int unit = 8 * size_of(vectors.dtype);
  require(
      vectors.is_aligned_to(unit),
      "{} is at address {:#x} with strides of {}, {} and {} bytes; on the GPU all must be multiples of {}",
      name, reinterpret_cast<uintptr_t>(vectors.data), vectors.outer_bytes, vectors.row_bytes,
      vectors.head_bytes, unit);
}

SlotStrides slot_strides(const AttentionProblem& p, const Vectors& cache, const char* name) {
  const int64_t slot = p.page_size == 1 ? cache.outer_bytes : cache.row_bytes;
  require(slot == static_cast<uint32_t>(slot), "{} has {} bytes between slots; on the GPU the limit is 4 GiB",
          name, slot);
  const int64_t gap = p.pages > 1 ? cache.outer_bytes - slot * p.page_size : 0;
  return {static_cast<uint32_t>(slot), gap == 0 && cache.is_aligned_to(16), gap};
}

/// A tile's rows of q are addressed by 31-bit offsets.
SlotStrides query_strides(const AttentionProblem& p, const Vectors& q, const char* name) {
  const int64_t span = lesser(p.tokens, 2 * kWarpgroupRows) * q.row_bytes + p.group * q.head_bytes;
  require(q.row_bytes >= 0 && q.head_bytes >= 0 && span < int64_t{16} << 30,
          "{} has {} bytes between tokens and {} between heads; on the GPU 128 tokens must lie, rising, "
          "within 16 GiB",
          name, q.row_bytes, q.head_bytes);
  return {kQueryUnitBytes, q.is_aligned_to(16), 0};
}

void require_workspace(const Tensor& workspace) {
  require(workspace && workspace.device == Device::cuda && workspace.is_contiguous() &&
              reinterpret_cast<uintptr_t>(workspace.data) % 16 == 0,
          "workspace must be contiguous device memory, aligned to 16 bytes");
  require(workspace.bytes() >= kMinWorkspaceBytes, "workspace has {} bytes; it needs at least {}",
          workspace.bytes(), kMinWorkspaceBytes);
}

/// For each KV head. It need not be right.
int64_t most_rows(const AttentionProblem& p, const Hints& hints) {
  int64_t queries = p.cu_seqlens_q ? p.tokens - lesser(p.batch, p.tokens) + 1 : p.queries;
  if (p.cu_seqlens_q && hints.max_seqlen_q > 0) queries = lesser<int64_t>(hints.max_seqlen_q, p.tokens);
  return queries * p.group;
}

void divide_workspace(Params& params, const Tensor& workspace, int value_width) {
  char* base = workspace.as<char>();
  params.header = reinterpret_cast<WorkspaceHeader*>(base);
  params.folded = reinterpret_cast<float4*>(base + kWorkspaceHeaderBytes);
  if (most_segments(params.problem, params.policy.grid) <= 1) return;
  const int64_t slots =
      lesser(workspace.bytes() - kMinWorkspaceBytes, kMaxPoolBytes) / slot_bytes(value_width) / 4 * 4;
  params.policy.pool_slots = static_cast<int>(slots);
  params.pool.outputs = reinterpret_cast<float*>(base + kMinWorkspaceBytes);
  params.pool.rows = reinterpret_cast<SplitRow*>(params.pool.outputs + slots * value_width);
  params.pool.normalisers = reinterpret_cast<Normaliser*>(params.pool.rows + slots / 2);
}

template <HeadClass kClass, DType kType>
void launch(bool decodes, const Params& params, Stream stream) {
  if constexpr (most_decode_rows(kClass) > 0) {
    if (decodes) return launch_decode<kClass, kType>(params, stream);
  }
  launch_attend<kClass, kType>(params, stream);
}

template <DType kType>
void launch(HeadClass head_class, bool decodes, const Params& params, Stream stream) {
  switch (head_class) {
    case HeadClass::h64:
      return launch<HeadClass::h64, kType>(decodes, params, stream);
    case HeadClass::h128:
      return launch<HeadClass::h128, kType>(decodes, params, stream);
    case HeadClass::h192:
      return launch<HeadClass::h192, kType>(decodes, params, stream);
    case HeadClass::h256:
      return launch<HeadClass::h256, kType>(decodes, params, stream);
    case HeadClass::latent:
      return launch<HeadClass::latent, kType>(decodes, params, stream);
  }
}

/// Whether the decode kernel takes a call with this many rows for each KV head.
bool is_decode(const Params& params, int64_t rows) {
  const AttentionProblem& p = params.problem;
  return rows <= most_decode_rows(head_class_of(p)) && !p.tail_lens && !p.mask_indptr &&
         params.k_strides.regular && params.v_strides.regular;
}

void fit_to_decode(Params& params, int64_t rows) {
  const AttentionProblem& p = params.problem;
  const HeadClass head_class = head_class_of(p);
  const int fewest = fewest_decode_rows(head_class, p.k.dtype);
  params.policy.tile_rows = rows <= fewest ? fewest : most_decode_rows(head_class);
  params.pool.order = p.k.dtype == DType::e4m3 ? PoolOrder::plain : PoolOrder::by_columns;
}

}  // namespace

void attend(const AttentionProblem& p, const Hints& hints, const Tensor& workspace, Stream stream) {
  const int workers = lesser(device_info().multiprocessors, kMaxWorkers);
  require_workspace(workspace);
  if (p.tokens == 0 || p.batch == 0) return;
  require_aligned(p.q, "q");
  require_aligned(p.qv, "qv");
  require_aligned(p.k, "k_cache");
  require_aligned(p.v, "v_cache");
  require_aligned(p.out, "out");

  const HeadClass head_class = head_class_of(p);
  const Geometry geometry = geometry_of(head_class);
  const int64_t rows = most_rows(p, hints);
  Params params{};
  params.problem = p;
  params.q_strides = query_strides(p, p.q, "q");
  params.qv_strides = query_strides(p, p.qv, "qv");
  params.k_strides = slot_strides(p, p.k, "k_cache");
  params.v_strides = slot_strides(p, p.v, "v_cache");
  params.policy = {
      .grid = grid_of(p),
      .tile_rows = rows <= kThinRows ? kThinRows : geometry.max_tile_rows(),
      .workers = workers,
      .by_workers = Divisor(workers),
      .forced_parts = hints.num_splits > 1 ? static_cast<int>(lesser<int64_t>(hints.num_splits, 1 << 16)) : 0,
      .cached_keys = kCachedBytes / ((p.k.width + p.v.width) * size_of(p.k.dtype))};
  if (hints.trial_segment > 0) params.policy.grid.segment = hints.trial_segment;
  params.shared = geometry.layout(params.policy.tile_rows);
  divide_workspace(params, workspace, geometry.shape.value_width);
  add_tensor_maps(params);
  params.idle_group_widens =
      p.k.dtype == DType::e4m3 && !geometry.latent && params.policy.tile_rows == kThinRows;
  // The two tiles of a latent head with 128 rows run side by side.
  const bool read_once = rows <= 2 * kWarpgroupRows && !p.tail_lens;
  params.key_policy = read_once ? ptx::CachePolicy::evict_first : ptx::CachePolicy::normal;
  params.plain_rows = has_plain_rows(p);
  params.ordinary = is_ordinary(p, params.policy);

  const bool decodes = is_decode(params, rows);
  if (decodes) fit_to_decode(params, rows);
  if (p.compute_type == DType::bf16) {
    launch<DType::bf16>(head_class, decodes, params, stream);
  } else {
    launch<DType::f16>(head_class, decodes, params, stream);
  }
  if (params.policy.pool_slots > 0) launch_combine(params, decodes && !geometry.latent, stream);
}

uint32_t take_faults(const Tensor& workspace) {
  require_workspace(workspace);
  const Tensor faults = Tensor::view(&workspace.as<WorkspaceHeader>()->faults, DType::i32, {1}, Device::cuda);
  const uint32_t met = *download(faults).as<uint32_t>();
  if (met != 0) {
    fill_bytes(faults, 0);
    synchronize();
  }
  return met;
}

}  // namespace lockstep::gpu::attention
