#include "backend/serving/passes.h"

#include "backend/merge.h"
#include "metadata/error.h"

namespace lockstep {
namespace {

AttentionState state_of(const AttentionResult& result) { return {result.out, result.lse.transpose(0, 1)}; }

}  // namespace

void Passes::cascade(const AttentionArgs& args, const AttentionResult& result, gpu::Stream stream) {
  AttentionArgs tails = args;
  tails.key_part = KeyPart::tail;
  AttentionArgs prefix = args;
  prefix.key_part = KeyPart::listed;
  accumulate(tails, 1, [&](int64_t) { return prefix; }, result, stream);
}

void Passes::accumulate(const AttentionArgs& first, int64_t count,
                        const std::function<AttentionArgs(int64_t)>& next, const AttentionResult& result,
                        gpu::Stream stream) {
  if (count == 0) return attend(first, result, workspace_, stream);
  describe(first, result);
  require(first.cu_seqlens_q.present,
          "cu_seqlens_q is missing; attention in several passes takes packed queries");
  const ResultLayout layout = result_layout(first);
  const Device device = first.q.device;
  const AttentionResult total{result.out,
                              result.lse ? result.lse : total_lse_.get(device, DType::f32, layout.lse_shape)};
  const AttentionResult part{part_.get(device, layout.out_type, layout.out_shape),
                             part_lse_.get(device, DType::f32, layout.lse_shape)};
  attend(first, total, workspace_, stream);
  for (int64_t i = 0; i < count; ++i) {
    AttentionArgs args = next(i);
    args.sinks = {};
    attend(args, part, workspace_, stream);
    merge_states(state_of(part), state_of(total), state_of(total), stream);
  }
}

}  // namespace lockstep
