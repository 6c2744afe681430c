#include "reference/rows/operation.h"

#include "metadata/float_environment.h"

namespace lockstep::rows {
namespace {

struct Thrower {
  [[noreturn]] static void report(const rules::Violation& violation) { rules::raise(violation); }
};

/// `op` is a copy, which cannot alias the rows.
template <class Op>
void run_part(const Op op, int64_t begin, int64_t end) {
  const DefaultFloatEnvironment environment;
  Thrower thrower;
  for (int64_t i = begin; i < end; ++i) op.whole(op.row(i, thrower));
}

#ifdef __x86_64__
/// The same code, and so the same bits, with wider vectors.
template <class Op>
[[gnu::target("avx2,fma"), gnu::flatten]] void run_part_avx2(const Op& op, int64_t begin, int64_t end) {
  run_part(op, begin, end);
}
#endif

template <class Op>
void run_rows(const Op& op) {
  constexpr int64_t kPiecesInPart = 1 << 17;
  const int64_t step = kPiecesInPart / std::max(op.pieces(), 1) + 1;
#pragma omp parallel for if (op.rows() > step)
  for (int64_t begin = 0; begin < op.rows(); begin += step) {
    const int64_t end = std::min(begin + step, op.rows());
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
      run_part_avx2(op, begin, end);
      continue;
    }
#endif
    run_part(op, begin, end);
  }
}

}  // namespace

void check_on_host(const Operation& operation) {
  std::visit(
      [](const auto& op) {
        Thrower thrower;
        for (int64_t i = 0; i < op.rows(); ++i) op.row(i, thrower);
      },
      operation);
}

void run_on_host(const Operation& operation) {
  std::visit([](const auto& op) { run_rows(op); }, operation);
}

}  // namespace lockstep::rows
