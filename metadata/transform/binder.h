// Turns named fields into a rule's views, and checks all that can be checked without reading an array.
#pragma once

#include <optional>

#include "metadata/transform/fields.h"
#include "metadata/transform/views.h"

namespace lockstep::rules {

enum class Axes : uint8_t { number, list, matrix };

struct OutputKind {
  Axes axes = Axes::list;
  DType dtype = DType::i32;  ///< What is allocated. A caller's buffer may be int32 or int64.
  int fill = 0;
  bool optional = false;  ///< Some batches do not produce it.
};

/// An integer that may instead be held in an array of one entry, so that a CUDA graph can replay with
/// another.
struct Variable {
  Input held;
  int value = 0;

  [[nodiscard]] LOCKSTEP_HD int get() const { return held ? static_cast<int>(held[0]) : value; }
};

class Binder {
 public:
  /// What a binding for sizing gathers. Its outputs need not exist, and it reads only lengths.
  struct Sizing {
    std::function<Tensor(const Tensor&)> to_host;
    std::vector<OutputLayout> outputs;
    std::vector<const char*> names;  ///< Of every field that the rule asked for.
    std::vector<Tensor> copies;
  };

  explicit Binder(const Fields& fields, Sizing* sizing = nullptr) : fields_(fields), sizing_(sizing) {}

  [[nodiscard]] bool has(FieldName name) { return find(name) != nullptr; }
  int integer(FieldName name, int low, int high = kMaxInt);
  int integer_or(FieldName name, int fallback, int low, int high = kMaxInt);
  int64_t wide_integer(FieldName name);
  bool flag(FieldName name) { return integer_or(name, 0, 0, 1) != 0; }
  const std::string& text(FieldName name);
  Variable variable(FieldName name, int fallback, int high);

  /// A list that outputs' shapes depend on. Sizing takes the field NAME_cpu in its place if there is one.
  Input lengths(FieldName name, int64_t size = kAnySize);
  /// Any other list. While sizing, one in device memory has a size but is absent.
  Input list(FieldName name, int64_t size = kAnySize);
  Input matrix(FieldName name, int64_t rows = kAnySize);
  /// A contiguous array of any shape, as a list.
  Input flat(FieldName name);
  /// The same for bytes. It may be absent.
  const Tensor& bytes(FieldName name);

  /// An output that is not `wanted` is absent.
  Output output(FieldName name, const OutputKind& kind = {}, bool wanted = true) {
    if (sizing_ != nullptr) return sized_output(name.text, kind, wanted && !skipped_);
    return wanted && !skipped_ ? given_output(name, kind) : Output{};
  }
  Output number(FieldName name, bool wanted = true) { return output(name, {Axes::number}, wanted); }
  Output table(FieldName name, bool wanted = true) { return output(name, {Axes::matrix}, wanted); }

  /// Runs the rule once for each step, and gives every later output a leading axis of that size.
  void repeat(int steps) { steps_ = steps; }
  /// The batch has nothing to compute: every later output is absent.
  void skip() { skipped_ = true; }

  [[nodiscard]] int steps() const { return steps_.value_or(1); }
  [[nodiscard]] bool skipped() const { return skipped_; }
  [[nodiscard]] Device device() const { return device_; }
  /// The rows and entries of all outputs for one step, to size a launch.
  [[nodiscard]] int64_t output_rows() const { return output_rows_; }
  [[nodiscard]] int64_t output_entries() const { return output_entries_; }

 private:
  const Field* find(FieldName name);
  std::optional<int> given_integer(FieldName name, int low, int high);
  const Tensor& array(FieldName name, bool required = true);
  Output sized_output(const char* name, const OutputKind& kind, bool wanted);
  Output given_output(FieldName name, const OutputKind& kind);
  Output view(const Tensor& tensor, const char* name, Axes axes);

  const Fields& fields_;
  Sizing* sizing_;
  std::optional<int> steps_;
  bool skipped_ = false;
  Device device_ = Device::cpu;
  const char* first_array_ = nullptr;
  int64_t output_rows_ = 0, output_entries_ = 0;
};

/// Refuses an empty list of requests, and one past the limit. Gives its size.
int batch_size(const Input& list, int least = 1);

inline constexpr int kMaxBatch = 1 << 20;

}  // namespace lockstep::rules
