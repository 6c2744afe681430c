// The recurrent kernel's inputs for one token. Each of a block's four warps makes one part ready in shared
// memory, because a decode step takes as long as its longest chain of instructions.
#pragma once

#include "gpu/gated_delta/common.cuh"

namespace lockstep::gated_delta::kernels {

inline constexpr int kMaxBlockColumns = 64;
static_assert(kRun == 4, "a run of rows is a quad");

/// A block's share of the call: one head's columns [first_column, end_column) in one sequence.
struct Slice {
  int head, first_column, end_column;
};

template <int kRows>
struct StagedToken {
  Quad q[kRows / 4], k[kRows / 4], row_decay[kRows / 4];
  Quad v[kMaxBlockColumns / 4], beta[kMaxBlockColumns / 4], column_decay[kMaxBlockColumns / 4];
};

template <class Change>
__device__ __forceinline__ Quad changed(Quad quad, const Change& change) {
#pragma unroll
  for (float& x : quad.at) x = change(x);
  return quad;
}

/// One element's address in token after token.
class Cursor {
 public:
  __device__ __forceinline__ Cursor(const TokenArray& array, int head, int element) {
    const int shift = array.dtype == DType::f32 ? 2 : 1;
    const Span sequence{static_cast<int>(blockIdx.z)};  // With cu_seqlens the outer stride is 0.
    address_ = static_cast<char*>(array.data) + ((array.index(sequence, 0, head) + element) << shift);
    stride_ = array.token_stride << shift;
  }
  __device__ __forceinline__ void skip(int tokens) { address_ += tokens * stride_; }
  __device__ __forceinline__ void prefetch(int tokens_ahead) const {
    ptx::prefetch_line(address_ + tokens_ahead * stride_);
  }
  __device__ __forceinline__ char* take() {
    address_ += stride_;
    return address_ - stride_;
  }

 private:
  char* address_;
  int64_t stride_;
};

/// A warp's part of each token in turn. Lane l has quads l and l + 32 of a vector, or one of the gates'
/// numbers.
template <int kRows, bool kVectorGates>
class Stager {
 public:
  __device__ __forceinline__ Stager(const Problem& p, const Slice& slice, int warp)
      : Stager(p, slice, static_cast<Part>(warp), array_of(p, static_cast<Part>(warp))) {}

  __device__ __forceinline__ void skip(int tokens) { cursor_.skip(tokens); }

  /// Asks the L2 cache for the token that is `ahead` after the next.
  __device__ __forceinline__ void prefetch(int ahead) const {
    if (elements_ > 0) cursor_.prefetch(ahead);
  }

  /// Starts the loads of the next token.
  __device__ __forceinline__ void fetch() {
    const char* from = cursor_.take();
    if (part_ == Part::gates) {
      if (elements_ > 0) bits_[0].pairs[0] = fetch_number(type_, from, 0);
      return;
    }
#pragma unroll
    for (int i = 0; i < kQuads; ++i) {
      if (i * 4 * kWarp < elements_) bits_[i] = fetch_quad(type_, from, i * 4 * kWarp);
    }
  }

  /// Finishes the token that was fetched last, which is token `t` of `span`.
  __device__ __forceinline__ void stage(const Span& span, int t, StagedToken<kRows>& token) const {
    if (part_ == Part::gates) return stage_gates(span, t, token);
    Quad quads[kQuads];
#pragma unroll
    for (int i = 0; i < kQuads; ++i) quads[i] = widen_quad(type_, bits_[i]);
    if (part_ == Part::v) {
      if (lane() < kMaxBlockColumns / 4) token.v[lane()] = quads[0];
      return;
    }
    const float factor = (part_ == Part::q ? p_.scale : 1) * norm_factor(p_, sum_of_squares(quads));
#pragma unroll
    for (int i = 0; i < kQuads; ++i) {
      const int quad = lane() + i * kWarp;
      if (quad >= kRows / 4) continue;
      (part_ == Part::q ? token.q : token.k)[quad] = changed(quads[i], [&](float x) { return x * factor; });
    }
  }

 private:
  enum class Part { v, gates, q, k };
  enum GateLane { kG, kBeta, kALog, kDtBias };
  static constexpr int kQuads = ceil_div(kRows / 4, kWarp);
  static_assert(kSquareSums == kWarp);

  __device__ __forceinline__ static const TokenArray& array_of(const Problem& p, Part part) {
    const int gate = lane() % 4;
    const TokenArray* number =
        gate == kG ? &p.g : (gate == kBeta ? &p.beta : (gate == kALog ? &p.a_log : &p.dt_bias));
    return *(part == Part::gates ? number : (part == Part::v ? &p.v : (part == Part::q ? &p.q : &p.k)));
  }

  __device__ __forceinline__ Stager(const Problem& p, const Slice& slice, Part part, const TokenArray& array)
      : p_(p),
        slice_(slice),
        part_(part),
        type_(array.dtype),
        elements_((part == Part::v ? slice.end_column : array.width) - first_element(slice, part)),
        cursor_(array,
                part >= Part::q ? static_cast<int>(static_cast<unsigned>(slice.head) / p.group) : slice.head,
                first_element(slice, part)) {}

  __device__ __forceinline__ static int first_element(const Slice& slice, Part part) {
    return part == Part::gates ? 0 : 4 * lane() + (part == Part::v ? slice.first_column : 0);
  }

  __device__ __forceinline__ static float sum_of_squares(const Quad (&quads)[kQuads]) {
    float sum = 0;
#pragma unroll
    for (int i = 0; i < 4 * kQuads; ++i) sum = fmaf(quads[i / 4].at[i % 4], quads[i / 4].at[i % 4], sum);
#pragma unroll
    for (int distance = 1; distance < kWarp; distance *= 2) sum += __shfl_xor_sync(kAllLanes, sum, distance);
    return sum;
  }

  __device__ __forceinline__ void stage_gates(const Span& span, int t, StagedToken<kRows>& token) const {
    const float own = widen_number(type_, bits_[0].pairs[0]);
    const auto number = [&](GateLane gate) { return __shfl_sync(kAllLanes, own, gate); };
    const float beta = strength(p_, number(kBeta));
    const float decay = exact::ex2(log2_decay(p_, number(kG), number(kALog), number(kDtBias)));
    if (lane() < kMaxBlockColumns / 4) {
      token.column_decay[lane()] = {decay, decay, decay, decay};
      token.beta[lane()] = {beta, beta, beta, beta};
    }
    if constexpr (kVectorGates) stage_vector_gates(span, t, decay, token);
  }

  __device__ __forceinline__ void stage_vector_gates(const Span& span, int t, float decay,
                                                     StagedToken<kRows>& token) const {
    const auto load = [&](const TokenArray& array, int element) {
      if (element >= array.width) return Quad{};
      return widen_quad(array.dtype,
                        fetch_quad(array.dtype, array.data, array.index(span, t, slice_.head) + element));
    };
    for (int i = lane(); i < kRows / 4; i += kWarp) {
      token.row_decay[i] = changed(load(p_.gk, 4 * i), [](float x) { return exponential(x); });
    }
    if (lane() >= kMaxBlockColumns / 4) return;
    const int column = slice_.first_column + 4 * lane();
    if (p_.gv)
      token.column_decay[lane()] =
          changed(load(p_.gv, column), [&](float x) { return decay * exponential(x); });
    if (p_.beta.width > 1)
      token.beta[lane()] = changed(load(p_.beta, column), [&](float x) { return strength(p_, x); });
  }

  const Problem& p_;
  const Slice& slice_;
  Part part_;
  DType type_;
  int elements_;  ///< From this lane's first to the end.
  Cursor cursor_;
  ptx::Block bits_[kQuads] = {};
};

}  // namespace lockstep::gated_delta::kernels
