#include "tools/debug/causes.h"

#include <fmt/core.h>

#include <cmath>
#include <set>

#include "tools/debug/mistakes.h"

namespace lockstep::debug {
namespace {

constexpr int64_t kMostSamples = 16;  // Of wrong queries, and again of right ones.
constexpr int64_t kSampleWork = int64_t{1} << 28;

/// The first and the worst query, and evenly spaced wrong and right ones: fewer if they are costly.
std::vector<QueryIndex> sample_queries(const AttentionProblem& p, const Verdict& verdict) {
  const std::vector<QueryIndex> all = queries_of(p);
  const int64_t worst = verdict.worst() / p.heads;
  const int64_t work =
      (std::ssize(visible_keys(p, all[worst])) + 1) * (p.heads + 4 * p.kv_heads) * (p.k.width + p.v.width);
  const int64_t count = std::clamp<int64_t>(kSampleWork / work, 1, kMostSamples);
  std::array<std::vector<int64_t>, 2> right_and_wrong;
  for (const QueryIndex& query : all)
    right_and_wrong.at(verdict.token_fails(query.token()) ? 1 : 0).push_back(query.token());
  std::set<int64_t> tokens{worst};
  for (const std::vector<int64_t>& some : right_and_wrong) {
    for (int64_t n = 0; n < count && !some.empty(); ++n) tokens.insert(some[n * std::ssize(some) / count]);
  }
  std::vector<QueryIndex> sample;
  sample.reserve(tokens.size());
  for (const int64_t token : tokens) sample.push_back(all[token]);
  return sample;
}

class Sample {
 public:
  Sample(const AttentionArgs& args, const AttentionResult& actual, const AttentionResult& reference,
         const Verdict& verdict)
      : args_(args),
        p_(describe(args)),
        actual_(actual),
        rows_(actual),
        tolerance_(verdict.tolerance),
        queries_(sample_queries(p_, verdict)),
        right_(compute({})) {
    const io::ResultRows reference_rows(reference);
    for (int64_t n = 0; n < size(); ++n)
      reference_errors_.push_back(distance(reference_rows, row_at(n), row_of(right_, n)));
  }

  [[nodiscard]] int64_t size() const { return std::ssize(queries_) * p_.heads; }
  [[nodiscard]] const io::ResultRows& rows() const { return rows_; }

  [[nodiscard]] int64_t misses(const Mistake& mistake) const {
    const reference::OracleResult predicted = mistake.edit ? compute(mistake) : right_;
    AttentionResult mended = actual_;
    if (mistake.mend) mistake.mend(mended);
    const io::ResultRows rows = mistake.mend ? io::ResultRows(mended) : rows_;
    int64_t count = 0;
    for (int64_t n = 0; n < size(); ++n) {
      const ExactRow exact = row_of(predicted, n);
      count += relative_error(p_, distance(rows, row_at(n), exact), exact, reference_errors_[n]).larger() >
                       tolerance_
                   ? 1
                   : 0;
    }
    return count;
  }

 private:
  [[nodiscard]] int64_t row_at(int64_t n) const {
    return int64_t{queries_[n / p_.heads].token()} * p_.heads + n % p_.heads;
  }

  [[nodiscard]] reference::OracleResult compute(const Mistake& mistake) const {
    AttentionArgs edited;
    std::vector<reference::OracleQuery> listed;
    for (const QueryIndex& query : queries_) {
      edited = args_;
      if (mistake.edit) mistake.edit(edited, query_of(p_, query.sequence, query.i).position);
      const AttentionProblem p = describe(edited);
      listed.push_back(oracle_query(p, {sequence_of(p, query.sequence.index), query.i}));
    }
    return reference::oracle_attention(edited, listed);
  }

  const AttentionArgs& args_;
  AttentionProblem p_;
  const AttentionResult& actual_;
  io::ResultRows rows_;
  double tolerance_;
  std::vector<QueryIndex> queries_;
  reference::OracleResult right_;
  std::vector<RowError> reference_errors_;
};

}  // namespace

std::string Diagnosis::conclusion() const {
  if (sampled == 0) return fmt::format("rounding: every row passes --tolerance {}", kUsualTolerance);
  // One row in 50 may be unlucky in its rounding.
  if (!causes.empty() && causes[0].misses * 50 <= wrong) return causes[0].name;
  if (!causes.empty() && causes[0].misses * 2 <= wrong) return "in part, " + causes[0].name;
  if (worst < 4 * kUsualTolerance)
    return fmt::format(
        "none of the usual causes; perhaps coarser rounding, as no row is off by over {:.0f} times",
        std::ceil(worst));
  return "none of the usual causes explains it";
}

Diagnosis diagnose(const AttentionArgs& args, const AttentionResult& actual, const AttentionResult& reference,
                   const Verdict& found) {
  const Verdict verdict = found.tolerance > 0 ? found : judge(args, actual, reference, kUsualTolerance);
  if (verdict.failures() == 0) return {};
  const Sample sample(args, actual, reference, verdict);
  Diagnosis diagnosis{sample.size(), sample.misses({}), verdict.rows[verdict.worst()].larger()};
  const auto weigh = [&](const Mistake& mistake) {
    const int64_t misses = sample.misses(mistake);
    if (misses < diagnosis.wrong) diagnosis.causes.push_back({mistake.name, misses});
    std::ranges::stable_sort(diagnosis.causes, {}, &Cause::misses);
  };
  for (const Mistake& mistake : usual_mistakes(args)) weigh(mistake);
  if (diagnosis.causes.empty() || diagnosis.causes[0].misses > 0) {
    const QueryIndex worst = queries_of(describe(args))[verdict.worst() / verdict.heads];
    if (const auto mistake =
            wrong_page(args, worst, static_cast<int>(verdict.worst() % verdict.heads), sample.rows()))
      weigh(*mistake);
  }
  return diagnosis;
}

}  // namespace lockstep::debug
