// Element types.
#pragma once

#include <cstdint>

#include "metadata/portable.h"

namespace lockstep {

enum class DType : uint8_t { bf16, f16, e4m3, f32, f64, i32, i64, u8 };

LOCKSTEP_HD constexpr int size_of(DType type) {
  switch (type) {
    case DType::e4m3:
    case DType::u8:
      return 1;
    case DType::bf16:
    case DType::f16:
      return 2;
    case DType::f32:
    case DType::i32:
      return 4;
    default:
      return 8;
  }
}

constexpr bool is_index(DType type) { return type == DType::i32 || type == DType::i64; }

/// PyTorch's name for the type.
const char* name_of(DType type);

}  // namespace lockstep
