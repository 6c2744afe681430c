#include "metadata/gated_delta/fault.h"

#include <bit>

#include "metadata/error.h"

namespace lockstep::gated_delta {

void refuse_fault(Fault fault) {
  if (fault == kNoFault) return;
  const auto kind = static_cast<FaultKind>(fault >> 61);
  const int place = kMaxTokenHeads - 1 - static_cast<int>((fault >> 32) % kMaxTokenHeads);
  const auto index = static_cast<int32_t>(fault);
  const char* beyond = index == INT32_MAX || index == INT32_MIN ? " or beyond" : "";
  switch (kind) {
    case FaultKind::cu_seqlens:
      refuse(
          "cu_seqlens[{}] is {}{}; the entries must start at 0, never fall, and not pass the number of "
          "tokens",
          place, index, beyond);
    case FaultKind::state_index:
      refuse("initial_state_indices[{}] is {}{}; it must be a row of the pool, initial_state, or {} for none",
             place, index, beyond, kNoState);
    case FaultKind::repeated_state:
      refuse("initial_state_indices[{}] is {}, as an earlier entry is; each sequence needs its own row",
             place, index);
    default:
      const char* suffix = kind == FaultKind::gk ? "k" : "v";
      refuse("g{} is {} at token {}; a gate is the logarithm of a decay and must be at most 0",
             kind == FaultKind::g ? "" : suffix, std::bit_cast<float>(index), place);
  }
}

}  // namespace lockstep::gated_delta
