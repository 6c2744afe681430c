// The gated delta rule's scalar arithmetic and its preconditions, for host and device.
#pragma once

#include "metadata/gated_delta/fault.h"
#include "reference/functions.h"

namespace lockstep::gated_delta {

// The recurrent form pads the state's rows with zeros. It deals them out to partial sums, and adds those in
// pairs.
inline constexpr int kPartials = 8;     ///< For a product of the state and a vector.
inline constexpr int kSquareSums = 32;  ///< For the norm of a vector.
inline constexpr int kRun = 4;          ///< Consecutive rows that go to the same partial sum.

LOCKSTEP_HD constexpr int padded_key_size(int dk) { return dk <= 64 ? 64 : (dk <= 128 ? 128 : 256); }

// The chunked form inverts its triangular matrix in square blocks, and multiplies those in fp16.
inline constexpr int kBlock = 16;
inline constexpr int kBlocks = kChunk / kBlock;

LOCKSTEP_HD float exponential(float x) { return exact::ex2(x * kLog2E); }

LOCKSTEP_HD float softplus(float y) {
  if (y > 20) return y;
  // The quotient cancels the rounding of 1 + e.
  const float e = exponential(y);
  const float sum = 1 + e;
  return sum == 1 ? e : exact::log(sum) * (e / (sum - 1));
}

/// The base-2 logarithm of a decay. Its floor is a decay of 0, and keeps differences of sums finite.
LOCKSTEP_HD float log2_decay(float g) {
  constexpr float kFloor = -150;
  const float scaled = g * kLog2E;
  return scaled < kFloor ? kFloor : scaled;
}

/// Likewise, from the entries of g, A_log and dt_bias. An absent one is 0.
LOCKSTEP_HD float log2_decay(const Problem& p, float g, float a_log, float dt_bias) {
  return log2_decay(p.a_log ? -exponential(a_log) * softplus(g + dt_bias) : g);
}

/// The write strength, from an entry of beta.
LOCKSTEP_HD float strength(const Problem& p, float beta) {
  if (!p.beta) return 1;
  return p.beta_ceiling != 0 ? p.beta_ceiling / (1 + exponential(-beta)) : beta;
}

/// What a vector of q or k is multiplied by. A zero vector gets 0, which cannot overflow an fp16 operand.
LOCKSTEP_HD float norm_factor(const Problem& p, float sum_of_squares) {
  if (!p.normalise) return 1;
  return sum_of_squares == 0 ? 0 : 1 / sqrtf(sum_of_squares + 1e-6F);
}

/// What multiplies the vectors of a chunk's tokens, and its state. G is the running sum of log2_decay.
struct alignas(16) ChunkFactors {
  float recall[kChunk];  ///< Of S^T k, as it is added to v.
  float read[kChunk];    ///< Of S^T q, in the output.
  float write[kChunk];   ///< Of k e^T, in the next state.
  float decay;           ///< Of S, in the next state.
  float padding[3];      ///< Kernels copy it with `decay`, so they write it too.

  /// The norms are from norm_factor, and q_norm includes the scale.
  LOCKSTEP_HD void set(int token, float sum, float last_sum, float q_norm, float k_norm, float beta) {
    const float since_start = exact::ex2(sum);
    recall[token] = since_start * -k_norm;
    read[token] = since_start * q_norm;
    write[token] = exact::ex2(last_sum - sum) * (k_norm * beta);
  }
};

/// An absent array gives 0.
LOCKSTEP_HD float entry(const TokenArray& array, const Span& span, int token, int head, int column = 0) {
  return array ? load_float(array.dtype, array.data, array.index(span, token, head) + column) : 0;
}

LOCKSTEP_HD Fault find_gate_fault(const Problem& p, const TokenArray& gates, FaultKind kind, Share share) {
  if (!gates) return kNoFault;
  const Batch& batch = p.batch;
  const int64_t last = batch.cu_seqlens ? batch.cu_seqlens[batch.sequences] : batch.tokens();
  const auto count = static_cast<int>(greater<int64_t>(lesser<int64_t>(last, batch.tokens()), 0)) * p.heads;
  // Neighbouring workers share a vector of gates.
  const int team = gates.width > 1 && share.workers % 32 == 0 ? 32 : 1;
  Fault fault = kNoFault;
  for (int i = share.worker / team; i < count; i += share.workers / team) {
    const int token = i / p.heads;
    const Span span{token / batch.length, token % batch.length};
    for (int column = share.worker % team; column < gates.width; column += team) {
      const float g = entry(gates, span, 0, i % p.heads, column);
      if (!(g <= 0)) fault = greater(fault, fault_of(kind, token, g > 0 ? bits_of(g) : kNanBits));
    }
  }
  return fault;
}

/// The fault to report, among one worker's share of a call's lengths, state indices and gates.
LOCKSTEP_HD Fault find_fault(const Problem& p, Share share = {}) {
  Fault fault = greater(find_length_fault(p.batch, share), find_state_fault(p, share));
  if (!p.a_log) fault = greater(fault, find_gate_fault(p, p.g, FaultKind::g, share));
  fault = greater(fault, find_gate_fault(p, p.gk, FaultKind::gk, share));
  return greater(fault, find_gate_fault(p, p.gv, FaultKind::gv, share));
}

}  // namespace lockstep::gated_delta
