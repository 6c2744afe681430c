// Stores and merges of any width, alignment and bit pattern, against their formulas element by element.
#include <cmath>
#include <numeric>

#include "backend/merge.h"
#include "property_tests/harness/device_copy.h"
#include "property_tests/same_bits.h"
#include "property_tests/serving/layers.h"
#include "reference/formats.h"

namespace lockstep::props::serving {
namespace {

int draw_width(Trial& trial) {
  return trial.one_in("odd width", 3) ? trial.between("width", 1, 40)
                                      : trial.pick("width", {8, 64, 128, 576});
}

/// Any bits, NaN and infinity among them. It may start anywhere in a larger array.
Tensor raw_tensor(Trial& trial, Rng& rng, DType dtype, Extents shape) {
  const int64_t width = shape[-1];
  const int margin = trial.pick("margin", {0, 0, 1, 8});
  shape[-1] += margin;
  const Tensor whole = Tensor::zeros(dtype, shape);
  std::generate_n(whole.as<uint8_t>(), whole.bytes(), [&] { return rng.next(); });
  return whole.slice(-1, margin, margin + width);
}

/// Runs `call` on the trial's device, and leaves host copies in `tensors`.
void run_on(Device device, const std::vector<Tensor*>& tensors,
            const std::function<void(gpu::Stream)>& call) {
  if (device == Device::cpu) return call(nullptr);
  const DeviceCopy copy(tensors);
  call(thread_stream());
  for (Tensor* tensor : tensors) *tensor = gpu::download(*tensor);
}

Tensor stored_plainly(const std::vector<int64_t>& slots, const Tensor& source, const Tensor& cache,
                      float scale) {
  const Tensor from = source.clone();
  Tensor to = cache.clone();
  const int64_t row = from.shape[1] * from.shape[2];
  for (int64_t i = 0; i < from.elements(); ++i) {
    if (slots[i / row] < 0) continue;
    const int64_t target = slots[i / row] * row + i % row;
    if (from.dtype == to.dtype) {
      const int size = size_of(to.dtype);
      std::copy_n(from.as<char>() + i * size, size, to.as<char>() + target * size);
    } else {
      store_float(to.dtype, to.data, target,
                  round_to(from.dtype, load_float(from.dtype, from.data, i) / scale));
    }
  }
  return to;
}

void store_follows_formula(Trial& trial) {
  const DType from = trial.pick("type", {DType::bf16, DType::f16, DType::e4m3});
  const DType to = from == DType::e4m3
                       ? from
                       : trial.pick("cache type", {DType::bf16, DType::f16, DType::e4m3, DType::e4m3});
  const int64_t heads = trial.between("heads", 1, 3);
  const int64_t page_size = trial.pick("page size", {1, 3, 4});
  const float scale = trial.pick("scale", {1.0F, 0.3F, 7.0F, 1e-38F});
  Rng rng = trial.rng("values");
  std::vector<int64_t> slots(5 * page_size + 1);
  std::iota(slots.begin(), slots.end(), -1);
  rng.shuffle(slots);
  slots.resize(trial.between("tokens", 1, 6));
  StoreArgs args{.loc = index_tensor(slots), .k_scale = Tensor::of<float>(DType::f32, {scale})};
  for (auto [source, cache] : {std::pair{&args.k, &args.k_cache}, {&args.v, &args.v_cache}}) {
    const int width = draw_width(trial);
    *source = raw_tensor(trial, rng, from, {std::ssize(slots), heads, width});
    *cache = raw_tensor(trial, rng, to, {5, page_size + trial.between("gap", 0, 1), heads, width})
                 .slice(1, 0, page_size);
  }
  trial.note(fmt::format("k is {} {}, k_cache {} {}, k_scale {}", name_of(from), to_string(args.k.shape),
                         name_of(to), to_string(args.k_cache.shape), scale));
  const Tensor keys = stored_plainly(slots, args.k, args.k_cache, scale);
  const Tensor values = stored_plainly(slots, args.v, args.v_cache, 1);
  const ErrorFlag flag(trial.device());
  run_on(trial.device(), {&args.loc, &args.k, &args.v, &args.k_cache, &args.v_cache, &args.k_scale},
         [&](gpu::Stream stream) { store_kv(args, flag, stream); });
  flag.check();
  expect_same_bits("k_cache", args.k_cache, keys);
  expect_same_bits("v_cache", args.v_cache, values);
}

void expect_merged(const AttentionState& a, const AttentionState& b, const AttentionState& merged) {
  const auto at = [](const Tensor& tensor, int64_t i) -> double {
    return load_float(tensor.dtype, tensor.data, i);
  };
  const DType type = a.output.dtype;
  const double precision = type == DType::f32 ? 1e-5 : std::ldexp(1.01, -format_of(type).fraction_bits - 1);
  const int64_t width = a.output.shape[2];
  for (int64_t i = 0; i < a.output.elements(); ++i) {
    const auto weight = [&](const AttentionState& s) {
      return std::isinf(at(s.lse, i / width)) ? 0 : std::exp(at(s.lse, i / width));
    };
    const auto term = [&](const AttentionState& s) {
      return weight(s) == 0 ? 0 : weight(s) * at(s.output, i) / (weight(a) + weight(b));
    };
    if (!std::isfinite(term(a) + term(b)) || std::isnan(weight(a) + weight(b))) continue;
    const double lse = std::log(weight(a) + weight(b));
    const double slack = precision * (std::abs(term(a)) + std::abs(term(b))) + 1e-7;
    expect(std::abs(at(merged.output, i) - term(a) - term(b)) <= slack, "output {} is {}, not {}", i,
           at(merged.output, i), term(a) + term(b));
    expect(at(merged.lse, i / width) == lse || std::abs(at(merged.lse, i / width) - lse) < 1e-5,
           "LSE {} is {}, not {}", i / width, at(merged.lse, i / width), lse);
  }
}

void merge_follows_formula(Trial& trial) {
  const DType type = trial.pick("type", {DType::bf16, DType::f16, DType::f32});
  const Extents shape{trial.between("tokens", 1, 9), trial.between("heads", 1, 3), draw_width(trial)};
  Rng rng = trial.rng("values");
  const auto draw_state = [&] {
    const Tensor lse = normal_tensor(rng, DType::f32, {shape[1], shape[0]}, 5);
    for (float& value : std::span(lse.as<float>(), lse.elements())) {
      value = std::array{-INFINITY, -INFINITY, INFINITY, NAN, value}.at(std::min<int64_t>(rng.below(12), 4));
    }
    return AttentionState{raw_tensor(trial, rng, type, shape), lse.transpose(0, 1)};
  };
  const auto copy_of = [](const AttentionState& s) {
    return AttentionState{s.output.clone(), s.lse.clone()};
  };
  AttentionState a = draw_state();
  AttentionState b = draw_state();
  trial.note(fmt::format("the outputs are {} {}; the first LSEs are {} and {}", name_of(type),
                         to_string(shape), *a.lse.as<float>(), *b.lse.as<float>()));
  const AttentionState expected = merge_on(Device::cpu, a, b);
  expect_merged(copy_of(a), copy_of(b), expected);
  run_on(trial.device(), {&a.output, &a.lse, &b.output, &b.lse},
         [&](gpu::Stream stream) { merge_states(a, b, b, stream); });
  expect_same_bits("v_merged", b.output, expected.output);
  expect_same_bits("s_merged", b.lse, expected.lse);
}

const Registered<Property> store{
    {.name = "backend/store",
     .claim = "A store changes the named slots alone, to the bits of its formula",
     .body = store_follows_formula}};
const Registered<Property> merge{
    {.name = "backend/merge",
     .claim = "A merge is within a rounding of float64, with the same bits in place and on both devices",
     .body = merge_follows_formula}};

}  // namespace
}  // namespace lockstep::props::serving
