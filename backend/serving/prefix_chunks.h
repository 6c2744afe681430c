// MLA's MHA form: the model expands latents into K and V for each head, a long prefix one chunk at a time.
#pragma once

#include "backend/serving/passes.h"
#include "backend/transforms.h"

namespace lockstep {

/// [tokens, heads, size] each.
struct KeysAndValues {
  Tensor k, v;
};

/// The chunks of an extend batch's cached prefixes.
class PrefixChunks {
 public:
  /// Gives the K and V of the cached tokens in these slots, in order.
  using Expand = std::function<KeysAndValues(const Tensor& slots)>;

  /// Takes the fields of chunked_prefix, on one device. On the GPU it allocates and waits.
  explicit PrefixChunks(const Fields& batch);

  [[nodiscard]] int64_t count() const { return std::ssize(offsets_) - 1; }
  [[nodiscard]] Tensor slots(int64_t chunk) const;

  // `args` has q, cu_seqlens_q and the layer's options. Every pass knows its keys' and queries' positions, so
  // windows, local chunks and the temperature hold across passes.

  /// The pass over the new tokens themselves.
  [[nodiscard]] AttentionArgs new_token_pass(AttentionArgs args, const KeysAndValues& fresh) const;
  /// The pass over one chunk. It has no sinks.
  [[nodiscard]] AttentionArgs chunk_pass(AttentionArgs args, int64_t chunk,
                                         const KeysAndValues& cached) const;

  /// All the passes, merged.
  void attend(Passes& passes, const AttentionArgs& args, const KeysAndValues& fresh, const Expand& expand,
              const AttentionResult& result, gpu::Stream stream = nullptr) const;

 private:
  [[nodiscard]] Tensor row(std::string_view name, int64_t chunk) const;

  Fields fields_;
  std::vector<int64_t> offsets_{0};  ///< Of each chunk's slots.
};

}  // namespace lockstep
