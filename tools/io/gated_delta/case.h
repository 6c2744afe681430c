// Gated delta calls as case files. The kinds are named after the functions:
// fused_recurrent_gated_delta_rule, chunk_gated_delta_rule and recompute_w_u_fwd.
#pragma once

#include "metadata/gated_delta/args.h"
#include "tools/io/case_kind.h"

namespace lockstep::io {

/// From host arguments. With `with_h`, a chunked case also gives the state on entry to each chunk.
TensorFile gated_delta_case(const gated_delta::Args& args, bool with_h = false);
TensorFile gated_delta_case(const gated_delta::WuArgs& args);

}  // namespace lockstep::io
