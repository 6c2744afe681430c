#include "tools/io/gated_delta/case.h"

#include "backend/gated_delta/gated_delta.h"

namespace lockstep::io {
namespace {

using namespace gated_delta;

constexpr const char* kRecurrentKind = "fused_recurrent_gated_delta_rule";
constexpr const char* kChunkedKind = "chunk_gated_delta_rule";
constexpr const char* kWuKind = "recompute_w_u_fwd";
constexpr const char* kWithH = "return_intermediate_states";

/// Arguments of flash-linear-attention and SGLang that Lockstep does not need, or does not have.
void read_other_arguments(CaseReader& reader) {
  for (const char* name : {"output_final_state", "inplace_final_state", "cu_seqlens_cpu", "chunk_indices",
                           "disable_recompute", "use_graph", "max_num_seqs"}) {
    reader.accept(name);
  }
  reader.reject("head_first", "save the tensors as [batch, tokens, heads, size]");
  reader.reject("transpose_state_layout", "use state_v_first");
  reader.reject("cp_context", "Lockstep has no context parallelism");
  const int64_t chunk_size = reader.integer("chunk_size").value_or(kChunk);
  require(chunk_size == kChunk, "chunk_size is {}; it must be {}", chunk_size, kChunk);
}

Args read_args(CaseReader& reader, Form form) {
  read_other_arguments(reader);
  Args args{form};
  for (const auto& [name, member] : kTensors) args.*member = reader.tensor(name);
  for (const auto& [name, member] : kFlags) args.*member = reader.flag(name).value_or(false);
  args.scale = reader.real("scale");
  return args;
}

template <Form kForm>
Tensors run_form(CaseReader& reader, Device device) {
  const bool with_h = reader.flag(kWithH).value_or(false);
  const Result result = run_on(device, read_args(reader, kForm), with_h);
  Tensors outputs{{"o", result.o}, {"final_state", result.final_state}};
  if (with_h) outputs["h"] = result.h;
  return outputs;
}

Tensors run_w_u(CaseReader& reader, Device device) {
  read_other_arguments(reader);
  WuArgs args;
  for (const auto& [name, member] : kWuTensors) args.*member = reader.tensor(name);
  const WuResult result = recompute_w_u_on(device, args);
  return {{"w", result.w}, {"u", result.u}};
}

std::string name_token(const IndexArray& cu_seqlens, int64_t sequences, const Extents& index) {
  int64_t sequence = index.rank() == 4 ? index[0] : 0;
  int64_t token = index[-3];
  if (cu_seqlens) {
    while (sequence < sequences && cu_seqlens[sequence + 1] <= token) ++sequence;
    if (sequence == sequences) return fmt::format("padding token {}", token);
    token -= cu_seqlens[sequence];
  }
  return fmt::format("sequence {}, token {}", sequence, token);
}

Locator locate(CaseReader& reader, const std::string& output) {
  if (output == "final_state" || output == "h") {
    const bool turned = reader.flag("state_v_first").value_or(false);
    return [turned, what = output == "h" ? "chunk" : "state"](const Extents& index) {
      return fmt::format("{} {}, head {}, key row {}, column {}", what, index[0], index[1],
                         index[turned ? 3 : 2], index[turned ? 2 : 3]);
    };
  }
  return [cu_seqlens = reader.tensor("cu_seqlens")](const Extents& index) {
    return fmt::format("{}, head {}, column {}",
                       name_token(index_list(cu_seqlens, "cu_seqlens"), cu_seqlens.elements() - 1, index),
                       index[-2], index[-1]);
  };
}

const Registered<CaseKind> recurrent_kind{
    {kRecurrentKind, {"o", "final_state"}, run_form<Form::recurrent>, locate}};
const Registered<CaseKind> chunked_kind{
    {kChunkedKind, {"o", "final_state", "h"}, run_form<Form::chunked>, locate}};
const Registered<CaseKind> w_u_kind{{kWuKind, {"w", "u"}, run_w_u, locate}};

}  // namespace

TensorFile gated_delta_case(const Args& args, bool with_h) {
  TensorFile file = new_case(args.form == Form::chunked ? kChunkedKind : kRecurrentKind);
  for (const auto& [name, member] : kTensors) {
    if (args.*member) file.tensors[name] = args.*member;
  }
  for (const auto& [name, member] : kFlags) {
    if (args.*member) file.metadata[name] = "true";
  }
  if (args.scale) file.metadata["scale"] = fmt::format("{}", *args.scale);
  if (with_h) file.metadata[kWithH] = "true";
  return file;
}

TensorFile gated_delta_case(const WuArgs& args) {
  TensorFile file = new_case(kWuKind);
  for (const auto& [name, member] : kWuTensors) {
    if (args.*member) file.tensors[name] = args.*member;
  }
  return file;
}

}  // namespace lockstep::io
