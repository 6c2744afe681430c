#include "tools/io/attention/case.h"

#include <cstring>

#include "backend/attention.h"
#include "metadata/attention/keys.h"
#include "tools/io/attention/compact.h"

namespace lockstep::io {
namespace {

constexpr std::array kKeyParts{"all", "listed", "tail"};

constexpr int64_t kLargeCacheBytes = 64 << 20;

struct IntegerScalar {
  const char* name;
  int64_t AttentionArgs::* member;
};

constexpr auto kIntegerScalars = std::to_array<IntegerScalar>({
    {"attention_chunk", &AttentionArgs::attention_chunk},
    {"xai_temperature_len", &AttentionArgs::xai_temperature_len},
    {"num_splits", &AttentionArgs::num_splits},
    {"max_seqlen_q", &AttentionArgs::max_seqlen_q},
});

/// Arguments of FlashAttention and its relatives that would change the result.
void reject_unsupported(CaseReader& reader) {
  for (const char* name : {"rotary_cos", "rotary_sin"})
    reader.reject(name, "rotate q and k before saving them");
  for (const char* name : {"score_mod", "mask_mod", "aux_tensors", "alibi_slopes", "attn_bias", "dropout_p",
                           "only_qv", "sink_token_length"}) {
    reader.reject(name, "Lockstep has no such variant");
  }
  // Or a gated delta case without its kind would be computed as attention.
  for (const char* name : {"g", "beta", "initial_state"}) {
    require(!reader.has_tensor(name),
            "{} has no meaning in attention; for the gated delta rule, set kind in __metadata__ to "
            "chunk_gated_delta_rule or fused_recurrent_gated_delta_rule",
            name);
  }
  constexpr std::array<std::pair<const char*, const char*>, 13> kOtherNames{
      {{"seqused_q", "cu_seqlens_q"},
       {"block_table", "page_table"},
       {"scale", "softmax_scale"},
       {"sm_scale", "softmax_scale"},
       {"is_causal", "causal"},
       {"logit_cap", "softcap"},
       {"attn_mask", "custom_mask"},
       {"s_aux", "sinks"},
       {"learnable_sink", "sinks"},
       {"sliding_window", "window_size"},
       {"sliding_window_size", "window_size"},
       {"window_left", "window_size"},
       {"window_right", "window_size"}}};
  for (const auto& [name, ours] : kOtherNames) reader.reject(name, fmt::format("use {}", ours));
  for (const char* name :
       {"cu_seqlens_k_new", "max_seqlen_k", "rotary_seqlens", "rotary_interleaved", "scheduler_metadata",
        "pack_gqa", "sm_margin", "return_softmax_lse", "ver", "deterministic"}) {
    reader.accept(name);
  }
}

void read_varlen_name(CaseReader& reader, const char* name, Tensor& target, const char* target_name) {
  const Tensor tensor = reader.tensor(name);
  if (!tensor) return;
  require(!target, "{0} is not supported together with {1}: save {1} as it is after the call, without {0}",
          name, target_name);
  target = tensor;
}

/// One length for every sequence, or the list itself.
Tensor read_lengths(CaseReader& reader, const AttentionArgs& args) {
  std::optional<int64_t> length;
  Tensor list;
  if (reader.has_scalar("cache_seqlens")) {
    length = reader.integer("cache_seqlens");
  } else {
    list = reader.tensor("cache_seqlens");
    if (list && list.rank() == 0) length = index_list(list.reshape({1}), "cache_seqlens")[0];
  }
  if (!length) return list;
  const int64_t batch = args.cu_seqlens_q ? args.cu_seqlens_q.elements() - 1 : args.q.shape[0];
  require(batch >= 0 && batch <= 1 << 24, "cache_seqlens is one number, for a batch of {}", batch);
  return Tensor::of(DType::i64, std::vector<int64_t>(batch, *length));
}

void read_scalars(CaseReader& reader, AttentionArgs& args) {
  args.softmax_scale = reader.real("softmax_scale");
  args.causal = reader.flag("causal").value_or(false);
  args.softcap = reader.real("softcap").value_or(0);
  for (const auto& [name, member] : kIntegerScalars) args.*member = reader.integer(name).value_or(0);
  if (const auto window = reader.integers("window_size")) {
    require(window->size() == 2, "window_size has {} entries; it must be (left, right)", window->size());
    args.window_left = window->front();
    args.window_right = window->back();
  }
  const std::string part = reader.text("key_part").value_or("all");
  const auto* found = std::ranges::find(kKeyParts, part);
  require(found != kKeyParts.end(), "key_part is '{:.80}'; it must be all, listed or tail", part);
  args.key_part = static_cast<KeyPart>(found - kKeyParts.begin());
}

/// A file cannot say that v_cache is a view of k_cache, as concatenated MLA needs. It stores a copy.
void join_latent(AttentionArgs& args) {
  const Tensor copy = args.v_cache;
  const int64_t rank = args.k_cache.rank();
  if (args.qv || rank < 3 || copy.rank() != rank ||
      args.k_cache.shape[-1] <= std::max<int64_t>(kMaxHeadSize, copy.shape[-1]))
    return;
  args.v_cache = args.k_cache.slice(-1, 0, copy.shape[-1]);
  check_values(describe(args));
  require(copy.dtype == args.v_cache.dtype && copy.shape == args.v_cache.shape,
          "v_cache is {} {}; beside this k_cache it must be {} {}", name_of(copy.dtype),
          to_string(copy.shape), name_of(args.v_cache.dtype), to_string(args.v_cache.shape));
  const AttentionProblem p = describe(args);
  const int64_t slot_stride = copy.shape[-2] * copy.shape[-1] * size_of(copy.dtype);
  const Tensor packed = copy.is_contiguous() ? copy : copy.clone();
  for (const int64_t slot : slots_read(p)) {
    const Place place = place_of_slot(p, slot);
    for (int head = 0; head < p.kv_heads; ++head) {
      const int64_t bytes = slot_stride / p.kv_heads;
      require(std::memcmp(packed.as<char>() + slot * slot_stride + head * bytes,
                          p.v.at(place.page, place.offset, head), bytes) == 0,
              "v_cache differs from the first {} columns of k_cache in slot {}; above head size {} only "
              "absorbed MLA is possible",
              p.v.width, slot, kMaxHeadSize);
    }
  }
}

Tensors run_attention(CaseReader& reader, Device device) {
  const AttentionResult result = attend_case(read_attention(reader), device);
  return {{"out", result.out}, {"lse", result.lse}};
}

Locator locate(CaseReader& reader, const std::string& output) {
  return attention_locator(read_attention(reader), output);
}

const Registered<CaseKind> entry{{"attention", {"out", "lse"}, run_attention, locate}};

}  // namespace

AttentionArgs read_attention(CaseReader& reader) {
  reject_unsupported(reader);
  AttentionArgs args;
  for (const auto& [name, member] : kAttentionTensors) {
    if (std::string_view(name).ends_with("_descale") && reader.has_scalar(name)) {
      args.*member = Tensor::of(DType::f32, std::vector{static_cast<float>(reader.real(name).value_or(1))});
    } else if (member != &AttentionArgs::cache_seqlens) {
      args.*member = reader.tensor(name);
    }
  }
  args.cache_seqlens = read_lengths(reader, args);
  read_varlen_name(reader, "k", args.k_cache, "k_cache");
  read_varlen_name(reader, "v", args.v_cache, "v_cache");
  read_varlen_name(reader, "seqused_k", args.cache_seqlens, "cache_seqlens");
  read_scalars(reader, args);
  join_latent(args);
  check_values(describe(args));
  return args;
}

AttentionArgs read_attention_case(CaseReader& reader) {
  const std::string& kind = kind_of(reader).name;
  require(kind == "attention", "kind is '{}'; this needs an attention case", kind);
  return read_attention(reader);
}

AttentionResult attend_case(const AttentionArgs& args, Device device) {
  return attend_on(device,
                   device == Device::cuda && args.k_cache.bytes() > kLargeCacheBytes ? compact(args) : args);
}

TensorFile attention_case(const AttentionArgs& args, const AttentionResult& result) {
  TensorFile file = new_case("attention");
  if (result.out) file.tensors["out"] = result.out;
  if (result.lse) file.tensors["lse"] = result.lse;
  for (const auto& [name, member] : kAttentionTensors) {
    if (args.*member) file.tensors[name] = args.*member;
  }
  for (const auto& [name, member] : kIntegerScalars) {
    if (args.*member != 0) file.metadata[name] = std::to_string(args.*member);
  }
  if (args.softmax_scale) file.metadata["softmax_scale"] = fmt::format("{}", *args.softmax_scale);
  if (args.softcap != 0) file.metadata["softcap"] = fmt::format("{}", args.softcap);
  if (args.causal) file.metadata["causal"] = "true";
  if (args.window_left >= 0 || args.window_right >= 0) {
    file.metadata["window_size"] = fmt::format("[{}, {}]", args.window_left, args.window_right);
  }
  if (args.key_part != KeyPart::all)
    file.metadata["key_part"] = fmt::format("\"{}\"", kKeyParts.at(static_cast<int>(args.key_part)));
  return file;
}

std::string name_token(const AttentionProblem& p, int64_t token) {
  for (int b = 0; b < p.batch; ++b) {
    const Sequence s = sequence_of(p, b);
    if (token < s.first_token + s.queries)
      return fmt::format("request {}, token {}", b, token - s.first_token);
  }
  return fmt::format("padding row {}", token);
}

Locator attention_locator(const AttentionArgs& args, const std::string& output) {
  return [args, is_out = output == "out"](const Extents& index) {
    const AttentionProblem p = describe(args);
    const int64_t row = is_out ? index[-3] : index[-1];
    return fmt::format("{}, head {}{}", name_token(p, p.cu_seqlens_q ? row : index[0] * p.queries + row),
                       index[-2], is_out ? fmt::format(", column {}", index[-1]) : "");
  };
}

}  // namespace lockstep::io
