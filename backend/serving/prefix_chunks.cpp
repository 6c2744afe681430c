#include "backend/serving/prefix_chunks.h"

#include "metadata/error.h"

namespace lockstep {

PrefixChunks::PrefixChunks(const Fields& batch) : fields_(batch) {
  const Device device = tensor_field(batch, "req_to_token").device;
  const ErrorFlag flag(device);
  allocate_outputs("chunked_prefix", fields_, device);
  run_transform("chunked_prefix", fields_, flag);
  flag.check();
  for (const int64_t tokens :
       index_values(to_device(Device::cpu, tensor_field(fields_, "prefix_chunk_num_tokens")))) {
    offsets_.push_back(offsets_.back() + tokens);
  }
}

Tensor PrefixChunks::slots(int64_t chunk) const {
  require(0 <= chunk && chunk < count(), "the chunk's index is {}; the batch has {} chunks", chunk, count());
  return tensor_field(fields_, "prefix_chunk_kv_indices").slice(0, offsets_[chunk], offsets_[chunk + 1]);
}

Tensor PrefixChunks::row(std::string_view name, int64_t chunk) const {
  const Tensor& matrix = tensor_field(fields_, name);
  return matrix.slice(0, chunk, chunk + 1).reshape({matrix.shape[1]});
}

AttentionArgs PrefixChunks::new_token_pass(AttentionArgs args, const KeysAndValues& fresh) const {
  args.k_cache = fresh.k;
  args.v_cache = fresh.v;
  args.cu_seqlens_k = args.cu_seqlens_q;
  args.key_offsets = args.query_offsets = tensor_field(fields_, "extend_prefix_lens");
  return args;
}

AttentionArgs PrefixChunks::chunk_pass(AttentionArgs args, int64_t chunk, const KeysAndValues& cached) const {
  const int64_t tokens = slots(chunk).shape[0];
  if (cached.k.rank() != 3 || cached.k.shape[0] != tokens) {
    refuse("the k of chunk {} has shape {}; it must be [{}, heads, size]", chunk, to_string(cached.k.shape),
           tokens);
  }
  args = new_token_pass(std::move(args), cached);
  args.cu_seqlens_k = row("prefix_chunk_cu_seq_lens", chunk);
  args.key_offsets = row("prefix_chunk_starts", chunk);
  args.sinks = {};
  return args;
}

void PrefixChunks::attend(Passes& passes, const AttentionArgs& args, const KeysAndValues& fresh,
                          const Expand& expand, const AttentionResult& result, gpu::Stream stream) const {
  const auto next = [&](int64_t chunk) { return chunk_pass(args, chunk, expand(slots(chunk))); };
  passes.accumulate(new_token_pass(args, fresh), count(), next, result, stream);
}

}  // namespace lockstep
