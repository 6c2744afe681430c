#include "tools/debug/verdict.h"

#include <cmath>

#include "metadata/error.h"
#include "tools/io/compare.h"

namespace lockstep::debug {
namespace {

/// The oracle takes this many queries at a time.
constexpr size_t kOracleQueries = 512;

double gap(double a, double b) {
  if (a == b || (std::isnan(a) && std::isnan(b))) return 0;
  return std::isfinite(a - b) ? std::abs(a - b) : INFINITY;
}

double ulps_between(const Tensor& a, const Tensor& b, int64_t row, const char* name) {
  const auto difference = io::compare_bits(name, a.slice(0, row, row + 1), b.slice(0, row, row + 1));
  return difference ? static_cast<double>(difference->worst.ulps) : 0;
}

Tensor reshaped(const Tensor& tensor, const char* name, const Extents& shape, bool fits) {
  if (!tensor) return {};
  require(!is_index(tensor.dtype) && tensor.dtype != DType::u8 && tensor.dtype != DType::f64,
          "{} has type {}; it must be float32 or a narrower float", name, name_of(tensor.dtype));
  require(fits && tensor.elements() == byte_size(DType::u8, shape), "{} has shape {}; it must be {}", name,
          to_string(tensor.shape), to_string(shape));
  return tensor.clone().reshape(shape);
}

/// The reference stands in for the oracle, which is far slower.
Verdict estimate(const AttentionProblem& p, const io::ResultRows& actual, const io::ResultRows& reference,
                 int64_t tokens, double tolerance) {
  Verdict verdict{tolerance, p.heads, std::vector<RowError>(tokens * p.heads)};
  std::vector<double> values(p.v.width);
  for (int64_t row = 0; row < std::ssize(verdict.rows); ++row) {
    for (int d = 0; d < p.v.width; ++d) values[d] = reference.out_at(row, d);
    const ExactRow near{values, reference.lse_at(row)};
    verdict.rows[row] = relative_error(p, distance(actual, row, near), near, {});
  }
  return verdict;
}

}  // namespace

bool Verdict::token_fails(int64_t token) const {
  return std::ranges::any_of(std::span(rows).subspan(token * heads, heads),
                             [&](const RowError& e) { return e.larger() > tolerance; });
}

int64_t Verdict::failures() const {
  return std::ranges::count_if(rows, [&](const RowError& e) { return e.larger() > tolerance; });
}

int64_t Verdict::first() const {
  return std::ranges::find_if(rows, [&](const RowError& e) { return e.larger() > tolerance; }) - rows.begin();
}

int64_t Verdict::worst() const {
  return std::ranges::max_element(rows, {}, &RowError::larger) - rows.begin();
}

AttentionResult shaped_like(const AttentionResult& result, const ResultLayout& model) {
  require(result.out.present, "out is missing");
  const Extents& shape = result.out.shape;
  const bool same_rows =
      shape.rank() >= 2 && shape[-1] == model.out_shape[-1] && shape[-2] == model.out_shape[-2];
  return {reshaped(result.out, "out", model.out_shape, same_rows),
          reshaped(result.lse, "lse", model.lse_shape, true)};
}

Verdict compare_rows(const AttentionResult& actual, const AttentionResult& expected, int64_t tokens) {
  require(actual.out.dtype == expected.out.dtype,
          "out is {} on one side and {} on the other; only --tolerance can compare them",
          name_of(actual.out.dtype), name_of(expected.out.dtype));
  const io::ResultRows a(actual);
  const io::ResultRows b(expected);
  const int heads = static_cast<int>(actual.out.shape[-2]);
  Verdict verdict{0, heads, std::vector<RowError>(tokens * heads)};
  for (int64_t row = 0; row < std::ssize(verdict.rows); ++row) {
    verdict.rows[row] = {ulps_between(a.out, b.out, row, "out"),
                         a.lse && b.lse ? ulps_between(a.lse, b.lse, row, "lse") : 0};
  }
  return verdict;
}

Verdict judge(const AttentionArgs& args, const AttentionResult& actual, const AttentionResult& reference,
              double tolerance) {
  require(tolerance == 0 || (tolerance >= 1 && tolerance < INFINITY),
          "--tolerance is {}; it must be at least 1, or 0 for equal bits", tolerance);
  const AttentionProblem p = describe(args);
  std::vector<QueryIndex> queries = queries_of(p);
  if (tolerance == 0) return compare_rows(actual, reference, std::ssize(queries));
  const io::ResultRows rows(actual);
  const io::ResultRows reference_rows(reference);
  // A row that is this close to the reference is within the tolerance of the oracle.
  Verdict verdict = estimate(p, rows, reference_rows, std::ssize(queries), tolerance - 1);
  std::erase_if(queries, [&](const QueryIndex& query) { return !verdict.token_fails(query.token()); });
  verdict.tolerance = tolerance;
  // Once the oracle has confirmed a failure, the estimate will do for later queries.
  bool confirmed = false;
  for (size_t first = 0; first < queries.size() && !confirmed; first += kOracleQueries) {
    std::vector<reference::OracleQuery> listed;
    for (size_t n = first; n < std::min(first + kOracleQueries, queries.size()); ++n)
      listed.push_back(oracle_query(p, queries[n]));
    const reference::OracleResult oracle = reference::oracle_attention(args, listed);
    for (int64_t n = 0; n < std::ssize(listed) * p.heads; ++n) {
      const int64_t row = int64_t{listed[n / p.heads].token} * p.heads + n % p.heads;
      const ExactRow exact = row_of(oracle, n);
      verdict.rows[row] =
          relative_error(p, distance(rows, row, exact), exact, distance(reference_rows, row, exact));
      confirmed = confirmed || verdict.fails(row);
    }
  }
  return verdict;
}

ExactRow row_of(const reference::OracleResult& result, int64_t row) {
  const size_t width = result.out.shape[-1];
  return {{result.out.as<double>() + row * width, width}, result.lse.as<double>()[row]};
}

RowError distance(const io::ResultRows& rows, int64_t row, const ExactRow& exact) {
  double squares = 0;
  for (int64_t d = 0; d < std::ssize(exact.out); ++d)
    squares += std::pow(gap(rows.out_at(row, d), exact.out[d]), 2);
  return {std::sqrt(squares), rows.lse ? gap(rows.lse_at(row), exact.lse) : 0};
}

RowError relative_error(const AttentionProblem& p, const RowError& distance, const ExactRow& exact,
                        const RowError& reference_error) {
  double squares = 0;
  for (const double value : exact.out) squares += value * value;
  // Kernels commonly take tanh from an instruction with 11 good bits.
  const double lse_unit = p.softcap > 0 ? 0x1p-13 : 0x1p-18;
  const double out_rounding = std::ldexp(std::sqrt(squares), -format_of(p.compute_type).fraction_bits - 2);
  const double lse_rounding = lse_unit * std::max(std::abs(exact.lse), 1.0);
  const auto ratio = [](double error, double usual) {
    return error == 0 || std::isinf(error) ? error : error / usual;
  };
  return {ratio(distance.out, std::max(out_rounding, reference_error.out)),
          ratio(distance.lse, std::isfinite(exact.lse) ? std::max(lse_rounding, reference_error.lse) : 0)};
}

}  // namespace lockstep::debug
