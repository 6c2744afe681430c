// How a kernel sets the error flag.
#pragma once

#include "metadata/transform/violation.h"

namespace lockstep::gpu {

/// It takes the violation apart, so that callers need no stack.
inline __device__ __noinline__ void record_violation(rules::ViolationRecord* flag, rules::Cause cause,
                                                     const char* name, int64_t value, int64_t low,
                                                     int64_t high, int64_t row, int64_t column) {
  if (__ldcg(&flag->claimed) == 0 && atomicCAS(&flag->claimed, 0, 1) == 0) {
    flag->violation = {cause, name, value, low, high, row, column};
  }
}

struct Reporter {
  rules::ViolationRecord* flag;

  __device__ __forceinline__ void report(const rules::Violation& v) const {
    record_violation(flag, v.cause, v.name, v.value, v.low, v.high, v.row, v.column);
  }
};

}  // namespace lockstep::gpu
