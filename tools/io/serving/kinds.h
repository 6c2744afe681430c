// The cases of the kinds "merge", "store", "cascade" and "chunked_prefix". docs/backend.md lists their
// fields.
#pragma once

#include "backend/serving/prefix_chunks.h"

namespace lockstep::io {

/// Stands in for a model: `by_slot` holds, on the host, the K and V that each slot's latent expands to.
PrefixChunks::Expand expand_from(const KeysAndValues& by_slot);

}  // namespace lockstep::io
