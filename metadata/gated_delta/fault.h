// Faults in a call's values. Both devices find them with the same code, before anything is written.
#pragma once

#include "metadata/gated_delta/problem.h"

namespace lockstep::gated_delta {

/// A kind, a place and a value in one word. Of two faults, the one to report is the greater.
using Fault = uint64_t;
inline constexpr Fault kNoFault = 0;

enum class FaultKind : uint8_t { gv = 1, gk, g, repeated_state, state_index, cu_seqlens };

LOCKSTEP_HD Fault fault_of(FaultKind kind, int place, uint32_t value) {
  return static_cast<Fault>(kind) << 61 | static_cast<Fault>(kMaxTokenHeads - 1 - place) << 32 | value;
}

/// An index beyond 32 bits is reported as the nearest one within them.
LOCKSTEP_HD Fault index_fault(FaultKind kind, int place, int64_t index) {
  return fault_of(kind, place,
                  static_cast<uint32_t>(greater<int64_t>(lesser<int64_t>(index, INT32_MAX), INT32_MIN)));
}

/// Throws InputError, which names the entry and its value, unless this is kNoFault.
void refuse_fault(Fault fault);

/// A worker's part of a search. The greatest of the workers' faults does not depend on how many they are.
struct Share {
  int worker = 0, workers = 1;
};

LOCKSTEP_HD Fault find_length_fault(const Batch& batch, Share share = {}) {
  Fault fault = kNoFault;
  for (int n = share.worker; batch.cu_seqlens && n <= batch.sequences; n += share.workers) {
    const int64_t entry = batch.cu_seqlens[n];
    if (n == 0 ? entry != 0 : entry < batch.cu_seqlens[n - 1] || entry > batch.length) {
      fault = greater(fault, index_fault(FaultKind::cu_seqlens, n, entry));
    }
  }
  return fault;
}

LOCKSTEP_HD Fault find_state_fault(const Problem& p, Share share) {
  constexpr int kParts = 4;  // Of the search for an earlier sequence with the same row.
  Fault fault = kNoFault;
  for (int task = share.worker; p.state_indices && task < p.batch.sequences * kParts; task += share.workers) {
    const int n = task / kParts;
    const int64_t row = p.state_indices[n];
    if (row == kNoState) continue;
    if (p.usable_row(row) == kNoState) fault = greater(fault, index_fault(FaultKind::state_index, n, row));
    for (int earlier = task % kParts; earlier < n; earlier += kParts) {
      if (p.state_indices[earlier] == row)
        fault = greater(fault, index_fault(FaultKind::repeated_state, n, row));
    }
  }
  return fault;
}

}  // namespace lockstep::gated_delta
