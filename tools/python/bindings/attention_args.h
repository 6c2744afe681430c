// AttentionArgs to and from the keywords of lockstep_attn.attention.
#pragma once

#include "metadata/attention/args.h"
#include "tools/python/bindings/call.h"

namespace lockstep::python {

/// `call`'s leader is q. A keyword that is None keeps its default, and an unknown one is refused.
AttentionArgs attention_args_from(const Call& call, const nb::tuple& names, const nb::tuple& values);

/// Host arguments as keywords, q included. Those at their defaults are left out.
nb::dict to_keywords(const AttentionArgs& host);

}  // namespace lockstep::python
