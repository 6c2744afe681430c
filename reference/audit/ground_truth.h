// Which keys each query of a batch must see, as plain lists of slots. It shares no rule with the transforms.
#pragma once

#include "metadata/transform/fields.h"

namespace lockstep::audit {

using Slots = std::vector<int64_t>;

enum class LayerType : uint8_t { full, window, local, cross };

const char* name_of(LayerType type);

struct QueryId {
  int request = 0;
  int index = 0;  ///< Within the request.
  int token = 0;  ///< Among all the batch's queries.
};

/// For the host fields of a valid batch, named as for fa_metadata. A verify with no custom_mask is a chain.
class GroundTruth {
 public:
  explicit GroundTruth(const Fields& batch);

  /// Those of the real requests, in order.
  [[nodiscard]] std::vector<QueryId> queries() const;
  /// The kinds of layer that the configuration has.
  [[nodiscard]] std::vector<LayerType> layers() const;

  /// Slots of the full pool, ending with the query's own.
  [[nodiscard]] Slots history(QueryId query) const;
  /// The slots of a request's columns [begin, end), counted from the decoder's first.
  [[nodiscard]] Slots tokens(int request, int64_t begin, int64_t end) const;
  /// In the layer's pool: windowed and local layers are in the window pool if there is a mapping.
  [[nodiscard]] Slots visible(QueryId query, LayerType layer) const;

  [[nodiscard]] Slots in_pool(Slots slots, LayerType layer) const;
  /// Replaces each slot of a draft branch's copy of the partial page by the original.
  [[nodiscard]] Slots without_copies(Slots slots, QueryId query, LayerType layer) const;

  [[nodiscard]] int64_t length(int request) const { return lengths_[request]; }
  [[nodiscard]] int64_t query_count(int request) const;

  const int64_t page_size, window, chunk;
  const bool verifies, drafts, extends, is_tree, has_encoder;

 private:
  [[nodiscard]] int64_t encoder(int request) const { return has_encoder ? encoders_[request] : 0; }
  [[nodiscard]] Slots branch(QueryId query) const;

  Tensor table_, mask_;
  std::vector<int64_t> rows_, lengths_, extend_lens_, encoders_, mapping_, draft_slots_, mask_starts_{0};
  int64_t real_, topk_, steps_, draft_tokens_, step_;
};

}  // namespace lockstep::audit
