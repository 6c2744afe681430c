// The new keys and values of flash_attn_with_kvcache.
#pragma once

#include "backend/kv_cache.h"
#include "metadata/attention/args.h"
#include "tools/python/bindings/call.h"

namespace lockstep::python {

/// Finds where (k, v, cu_seqlens_k_new) go, and lengthens `args` to include them. It writes no cache.
StoreArgs plan_append(const Call& call, const nb::tuple& appended, AttentionArgs& args);

}  // namespace lockstep::python
