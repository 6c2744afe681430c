#include "reference/oracle.h"

#include <Eigen/Core>
#include <algorithm>
#include <cmath>
#include <limits>

#include "metadata/attention/keys.h"
#include "metadata/error.h"
#include "reference/formats.h"

namespace lockstep::reference {
namespace {

using Matrix = Eigen::Matrix<double, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;
constexpr double kInfinity = std::numeric_limits<double>::infinity();

void read(const Vectors& from, int64_t outer, int64_t row, int head, double* to) {
  for (int d = 0; d < from.width; ++d) to[d] = load_float(from.dtype, from.at(outer, row, head), d);
}

/// The slots that any query sees, in rising order.
std::vector<int64_t> used_slots(const AttentionProblem& p, std::span<const OracleQuery> queries) {
  std::vector<bool> seen(int64_t{p.pages} * p.page_size);
  for (const OracleQuery& query : queries) {
    require(query.token >= 0 && query.token < p.tokens && query.sequence >= 0 && query.sequence < p.batch,
            "the oracle got token {} of sequence {}, which q does not hold", query.token, query.sequence);
    for (const int64_t slot : query.slots) {
      require(slot >= 0 && slot < std::ssize(seen), "the oracle got slot {}; k_cache has {}", slot,
              seen.size());
      seen[slot] = true;
    }
  }
  std::vector<int64_t> used;
  for (int64_t slot = 0; slot < std::ssize(seen); ++slot) {
    if (seen[slot]) used.push_back(slot);
  }
  return used;
}

/// One KV head's rows of the used slots: the value, then the key. An MLA query multiplies both.
Matrix read_cache(const AttentionProblem& p, const std::vector<int64_t>& used, int kv_head) {
  Matrix cache(used.size(), p.v.width + p.k.width);
  for (Eigen::Index j = 0; j < cache.rows(); ++j) {
    read(p.v, used[j] / p.page_size, used[j] % p.page_size, kv_head, &cache(j, 0));
    read(p.k, used[j] / p.page_size, used[j] % p.page_size, kv_head, &cache(j, p.v.width));
  }
  return cache;
}

/// The query heads that share `kv_head`, over the visible `rows` of the cache.
void attend_group(const AttentionArgs& args, const AttentionProblem& p, const OracleQuery& query, int kv_head,
                  const Matrix& rows, double* out, double* lse) {
  const auto sink_of = [&](int head) {
    return args.sinks ? load_float(p.sinks.dtype, p.sinks.at(0, 0, head), 0) : -kInfinity;
  };
  if (rows.rows() == 0) {
    for (int head = kv_head * p.group; head < (kv_head + 1) * p.group; ++head) lse[head] = sink_of(head);
    return;
  }
  const int width = p.qv.width + p.q.width;
  const int64_t outer = p.cu_seqlens_q ? 0 : query.token / p.queries;
  const int64_t row = p.cu_seqlens_q ? query.token : query.token % p.queries;
  Matrix q(p.group, width);
  for (int g = 0; g < p.group; ++g) {
    read(p.qv, outer, row, kv_head * p.group + g, &q(g, 0));
    read(p.q, outer, row, kv_head * p.group + g, &q(g, p.qv.width));
  }
  const double scale = args.softmax_scale.value_or(1 / std::sqrt(width)) *
                       p.q_descale.at(query.sequence, kv_head) * p.k_descale.at(query.sequence, kv_head);
  Matrix s = scale * (q * rows.rightCols(width).transpose());
  if (args.softcap > 0) s = args.softcap * (s.array() / args.softcap).tanh();
  if (p.temperature_len > 0 && query.position > p.temperature_len) {
    s *= std::log2(query.position) / std::log2(p.temperature_len);
  }
  for (int g = 0; g < p.group; ++g) {
    const int head = kv_head * p.group + g;
    const double sink = sink_of(head);
    const double top = std::max(s.row(g).maxCoeff(), sink);
    s.row(g) = (s.row(g).array() - top).exp();
    const double z = s.row(g).sum() + std::exp(sink - top);
    s.row(g) *= p.v_descale.at(query.sequence, kv_head) / z;
    lse[head] = top + std::log(z);
  }
  Eigen::Map<Matrix>(out + int64_t{kv_head} * p.group * p.v.width, p.group, p.v.width) =
      s * rows.leftCols(p.v.width);
}

}  // namespace

OracleResult oracle_attention(const AttentionArgs& args, std::span<const OracleQuery> queries) {
  const AttentionProblem p = describe(args);
  const int64_t count = std::ssize(queries);
  OracleResult result{Tensor::zeros(DType::f64, {count, p.heads, p.v.width}),
                      Tensor::zeros(DType::f64, {count, p.heads})};
  const std::vector<int64_t> used = used_slots(p, queries);
  std::vector<int> row_of(used.empty() ? 0 : used.back() + 1);
  for (int j = 0; j < std::ssize(used); ++j) row_of[used[j]] = j;
  for (int kv_head = 0; kv_head < p.kv_heads; ++kv_head) {
    const Matrix cache = read_cache(p, used, kv_head);
#pragma omp parallel for schedule(dynamic)
    for (int64_t n = 0; n < count; ++n) {
      const std::vector<int64_t>& slots = queries[n].slots;
      Matrix rows(slots.size(), cache.cols());
      for (Eigen::Index j = 0; j < rows.rows(); ++j) rows.row(j) = cache.row(row_of[slots[j]]);
      attend_group(args, p, queries[n], kv_head, rows, result.out.as<double>() + n * p.heads * p.v.width,
                   result.lse.as<double>() + n * p.heads);
    }
  }
  return result;
}

std::vector<OracleQuery> listed_queries(const AttentionArgs& args) {
  const AttentionProblem p = describe(args);
  check_values(p);
  std::vector<OracleQuery> queries;
  for (int b = 0; b < p.batch; ++b) {
    const Sequence s = sequence_of(p, b);
    for (int i = 0; i < s.queries; ++i) {
      const Query query = query_of(p, s, i);
      queries.push_back({b, s.first_token + i, query.position, {}});
      for (int key = query.visible.begin; key < query.visible.end; ++key) {
        if (!query.sees(key)) continue;
        const Place place = place_of(p, s, i, key);
        queries.back().slots.push_back(int64_t{place.page} * p.page_size + place.offset);
      }
    }
  }
  return queries;
}

double relative_rms_error(const Tensor& actual, const Tensor& expected, double least_rms) {
  const int64_t count = expected.elements();
  require(actual.elements() == count, "the result has {} elements, but the oracle's has {}",
          actual.elements(), count);
  const Tensor packed = actual.clone();
  const Tensor exact = expected.clone();
  double error = 0;
  double size = 0;
  for (int64_t i = 0; i < count; ++i) {
    const double wanted = exact.as<double>()[i];
    error += std::pow(load_float(packed.dtype, packed.data, i) - wanted, 2);
    size += wanted * wanted;
  }
  return error == 0 ? 0
                    : std::sqrt(error / std::max(size, static_cast<double>(count) * least_rms * least_rms));
}

}  // namespace lockstep::reference
