// `lockstep selftest`: this machine's arithmetic against the scalar model of Hopper's.
#include <array>

#include "gpu/runtime.h"
#include "gpu/selftest/probe.h"
#include "metadata/error.h"
#include "property_tests/random.h"
#include "reference/functions.h"
#include "reference/hopper/matrix_product.h"
#include "reference/hopper/model.h"
#include "reference/vector/softmax.h"
#include "tools/cli/command.h"

namespace lockstep::cli {
namespace {

constexpr int64_t kTile = gpu::kProbeTile;

struct Tally {
  std::string name;
  int64_t compared = 0, differing = 0;
  std::string first;

  void add(float actual, float model) {
    ++compared;
    if (bits_of(actual) == bits_of(model)) return;
    if (differing++ == 0) first = fmt::format("{:#010x}, not {:#010x}", bits_of(actual), bits_of(model));
  }
};

/// Narrow, wide, sparse, tiny and arbitrary values, by turns from tile to tile.
Tensor awkward_tiles(props::Rng& rng, DType type, int64_t tiles) {
  Tensor values = Tensor::zeros(type, {tiles, kTile, kTile});
  const int lowest = type == DType::f16 ? -20 : -130;
  for (int64_t i = 0; i < values.elements(); ++i) {
    const float normal = rng.normal();
    const std::array choices{
        normal, std::ldexp(normal, static_cast<int>(rng.between(-12, 12))), rng.below(4) == 0 ? normal : 0.0F,
        std::ldexp(normal, static_cast<int>(rng.between(lowest, type == DType::f32 ? -100 : 0))),
        type == DType::f32 ? float_of(rng.next()) : widen(type, rng.next() & 0xffff)};
    store_float(type, values.data, i, choices[i / (kTile * kTile) % choices.size()]);
  }
  return values;
}

struct Products {
  Tensor a, b, c;
  int depth;

  Products(props::Rng& rng, DType type, int64_t tiles, int steps)
      : a(awkward_tiles(rng, type, tiles)),
        b(awkward_tiles(rng, type, tiles)),
        c(awkward_tiles(rng, DType::f32, tiles)),
        depth(steps * hopper::kStepTerms) {}

  [[nodiscard]] std::vector<float> row(const Tensor& operand, int64_t number) const {
    std::vector<float> values(depth);
    for (int k = 0; k < depth; ++k) values[k] = load_float(operand.dtype, operand.data, number * kTile + k);
    return values;
  }

  void compare(const Tensor& result, Tally& tally) const {
    for (int64_t i = 0; i < c.elements(); ++i) {
      const int64_t b_row = i / (kTile * kTile) * kTile + i % kTile;
      tally.add(result.as<float>()[i],
                hopper::matrix_chain(a.dtype, row(a, i / kTile), row(b, b_row), c.as<float>()[i]));
    }
  }

  [[nodiscard]] Tensor from_vector_units() const {
    Tensor result = c.clone();
    hopper::LeftOperand left;
    hopper::RightOperand right;
    left.resize(a.dtype, kTile, depth);
    for (int64_t first = 0; first < a.shape[0] * kTile; first += kTile) {
      std::array<const char*, kTile> columns{};
      for (int n = 0; n < kTile; ++n) {
        left.set_row(n, row(a, first + n));
        columns[n] = b.as<char>() + (first + n) * kTile * size_of(b.dtype);
      }
      right.set_columns(b.dtype, b.dtype, columns, depth);
      hopper::multiply(left, {0, kTile}, right, result.as<float>() + first * kTile, kTile);
    }
    return result;
  }
};

template <class Compute>
Tally check_products(const std::string& unit, DType type, int64_t tiles, const Compute& compute) {
  props::Rng rng(1);
  Tally tally{fmt::format("matrix step, {}, {}", name_of(type), unit)};
  for (const int steps : {1, 4}) {
    const Products products(rng, type, tiles, steps);
    products.compare(compute(products), tally);
  }
  return tally;
}

/// Inputs spread evenly over the bit patterns from `first` to `last`.
[[maybe_unused]] Tally check_function(const char* name, gpu::ProbedFunction function, float (*model)(float),
                                      uint32_t first, uint32_t last) {
  constexpr uint32_t kStride = 509;
  Tally tally{name};
  const Tensor inputs = Tensor::zeros(DType::f32, {(last - first) / kStride + 1});
  for (uint32_t i = 0; i < inputs.shape[0]; ++i) inputs.as<uint32_t>()[i] = first + i * kStride;
  if constexpr (gpu::kBuilt) {
    const Tensor outputs = gpu::probe_function(function, inputs);
    for (int64_t i = 0; i < inputs.shape[0]; ++i)
      tally.add(outputs.as<float>()[i], model(inputs.as<float>()[i]));
  }
  return tally;
}

std::vector<Tally> check_all(Device device) {
  std::vector<Tally> tallies;
  for (const DType type : {DType::bf16, DType::f16}) {
    reference::for_each_instruction_set([&](const char* name) {
      tallies.push_back(
          check_products(name, type, 5, [](const Products& p) { return p.from_vector_units(); }));
    });
    if constexpr (gpu::kBuilt) {
      if (device != Device::cuda) continue;
      tallies.push_back(check_products("wgmma", type, 100, [](const Products& p) {
        return gpu::probe_products(p.a, p.b, p.c, p.depth / hopper::kStepTerms);
      }));
    }
  }
  if (device == Device::cuda) {
    tallies.push_back(check_function("ex2.approx", gpu::ProbedFunction::ex2, exact::ex2, 0, 0xffffffff));
    tallies.push_back(check_function("log", gpu::ProbedFunction::log, exact::log, 0x00800000, kInfinityBits));
    tallies.push_back(check_function("tanh", gpu::ProbedFunction::tanh, exact::tanh, 0, kInfinityBits));
  }
  return tallies;
}

class Selftest : public Command {
 public:
  Exit run(const Context& context) override {
    io::Table table{"against the scalar model", {"unit", "compared", "differing", "first difference"}};
    int64_t differing = 0;
    for (const Tally& tally : check_all(context.device)) {
      table.rows.push_back({tally.name, tally.compared, tally.differing,
                            tally.differing > 0 ? io::Cell{tally.first} : io::Cell{}});
      differing += tally.differing;
    }
    io::Report report{{{"differing", differing}}, {table}};
    if (context.device != Device::cuda) report.facts.push_back({"card", "skipped: the device is cpu"});
    context.print(std::move(report));
    return differing == 0 ? Exit::ok : Exit::found;
  }
};

const Registered<CommandEntry> entry{
    {"selftest", "Compare the card and the CPU's vector units with the model of Hopper's arithmetic",
     make_command<Selftest>}};

}  // namespace
}  // namespace lockstep::cli
