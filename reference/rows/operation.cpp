#include "reference/rows/operation.h"

#include "reference/float_environment.h"

namespace lockstep::rows {
namespace {

struct Thrower {
  [[noreturn]] static void report(const rules::Violation& violation) { rules::raise(violation); }
};

template <class Op>
void run_rows(const Op& shared) {
  constexpr int64_t kParallelPieces = 1 << 14;
#pragma omp parallel if (shared.rows() * shared.pieces() > kParallelPieces)
  {
    const DefaultFloatEnvironment environment;
    const Op op = shared;  // A local copy cannot alias the rows.
    const int pieces = op.pieces();
    const int64_t rows = op.rows();
    Thrower thrower;
#pragma omp for
    for (int64_t i = 0; i < rows; ++i) {
      const auto row = op.row(i, thrower);
      for (int j = 0; j < pieces; ++j) op.piece(row, j);
    }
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
