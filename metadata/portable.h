// Helpers for code that both the host compiler and nvcc build.
#pragma once

#ifdef __CUDACC__
#define LOCKSTEP_HD __host__ __device__ __forceinline__
#else
#define LOCKSTEP_HD inline
#endif

namespace lockstep {

template <class T>
LOCKSTEP_HD constexpr T ceil_div(T a, T b) {
  return (a + b - 1) / b;
}

template <class T>
LOCKSTEP_HD constexpr T round_up(T a, T b) {
  return ceil_div(a, b) * b;
}

template <class T>
LOCKSTEP_HD constexpr T lesser(T a, T b) {
  return b < a ? b : a;
}

template <class T>
LOCKSTEP_HD constexpr T greater(T a, T b) {
  return a < b ? b : a;
}

}  // namespace lockstep
