// An attention call as a case file.
#pragma once

#include "metadata/attention/args.h"
#include "tools/io/case_kind.h"

namespace lockstep::io {

/// Takes the keywords of flash_attn_with_kvcache or flash_attn_varlen_func, and those of AttentionArgs.
/// The result has passed describe and check_values.
AttentionArgs read_attention(CaseReader& reader);

/// Likewise, and refuses a case of another kind.
AttentionArgs read_attention_case(CaseReader& reader);

/// Host arguments, and any result, as a case. Scalars that have their defaults are left out.
TensorFile attention_case(const AttentionArgs& args, const AttentionResult& result = {});

/// attend_on, but a large cache is cut down to what the call reads before it goes to the GPU.
AttentionResult attend_case(const AttentionArgs& args, Device device);

/// One of the call's queries, as "request 1, token 3". A token counts within its request.
std::string name_token(const AttentionProblem& p, int64_t token);

/// Names an element of "out" or "lse" by request, token, head and column.
Locator attention_locator(const AttentionArgs& args, const std::string& output);

}  // namespace lockstep::io
