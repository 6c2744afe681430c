// Valid forward batches, with all that SGLang's scheduler would hand to a backend.
#pragma once

#include "metadata/transform/fields.h"
#include "property_tests/trial.h"

namespace lockstep::props::serving {

struct Model {
  int page_size = 1, context = 1;
  int topk = 1, steps = 2, draft_tokens = 3;
  int window = -1, chunk = 0;
  bool mapped = false, encodes = false;

  /// The columns after a request's length that speculation may use.
  [[nodiscard]] int draft_room() const;
  /// With the options of the Triton backend.
  [[nodiscard]] Fields config() const;
};

struct BatchMode {
  const char* name = "DECODE";
  bool drafts = false;

  [[nodiscard]] bool is(std::string_view other) const { return name == other; }
  [[nodiscard]] bool extends() const { return !is("DECODE") && !is("IDLE") && !is("TARGET_VERIFY"); }
  [[nodiscard]] Fields fields() const {
    return {{"forward_mode", name}, {"is_draft_decode", int64_t{drafts}}};
  }
};

struct RequestPlan {
  int length = 1, queries = 1, encoder = 0;  ///< `queries` counts only where the mode extends.
};

struct BatchPlan {
  BatchMode mode;
  std::vector<RequestPlan> requests;
  int padding = 0;
};

/// The fields of fa_metadata: shuffled pages, shared prefixes, leftovers in unused columns, and random trees.
/// The pool, and with it req_to_token's shape and the mapping's, depends only on the model and on `capacity`.
Fields make_batch(const Model& model, const BatchPlan& plan, int capacity, Rng& rng);
int pool_slots(const Model& model, int capacity);

/// Each node's parent. The root's is -1.
std::vector<int> random_tree(int nodes, bool chain, Rng& rng);
void append_tree_mask(std::vector<uint8_t>& mask, int prefix, const std::vector<int>& parents);

/// `longest` bounds the context, apart from the room for drafts.
Model draw_model(Trial& trial, int longest);
BatchMode draw_mode(Trial& trial, bool graph);
BatchPlan draw_plan(Trial& trial, const Model& model, BatchMode mode, int requests);

/// One line with a host batch's numbers and short lists, and the shapes of its other arrays.
std::string to_string(const Fields& fields);
using lockstep::to_string;

}  // namespace lockstep::props::serving
