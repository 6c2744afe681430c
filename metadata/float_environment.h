// Keeps a caller's rounding mode and flush-to-zero setting away from Lockstep's arithmetic.
#pragma once

#ifdef __x86_64__
#include <xmmintrin.h>
#else
#include <cfenv>
#endif

namespace lockstep {

/// The thread uses the default floating-point environment while this lives. Every thread needs its own.
class DefaultFloatEnvironment {
 public:
  DefaultFloatEnvironment(const DefaultFloatEnvironment&) = delete;
  DefaultFloatEnvironment& operator=(const DefaultFloatEnvironment&) = delete;

#ifdef __x86_64__
  // Only the SSE unit is used, and <cfenv> would spend half a microsecond of every call on the x87 one.
  DefaultFloatEnvironment() { set(_MM_MASK_MASK); }
  ~DefaultFloatEnvironment() { set(saved_); }

 private:
  /// The clobber keeps loads and stores, and so the arithmetic between them, on their own side.
  static void set(unsigned control) { asm volatile("ldmxcsr %0" ::"m"(control) : "memory"); }

  unsigned saved_ = _mm_getcsr();
#else
  DefaultFloatEnvironment() {
    std::fegetenv(&saved_);
    std::fesetenv(FE_DFL_ENV);
  }
  ~DefaultFloatEnvironment() { std::fesetenv(&saved_); }

 private:
  std::fenv_t saved_{};
#endif
};

}  // namespace lockstep
