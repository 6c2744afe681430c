// A key inside a sequence that a custom mask hides from every query.
#include "backend/attention.h"
#include "reference/formats.h"
#include "tests/support/test.h"

namespace lockstep {
namespace {

DEVICE_TEST_CASE("a NaN that a custom mask hides from every query does not matter", "[attention]") {
  AttentionArgs args;
  args.q = Tensor::zeros(DType::bf16, {1, 2, 1, 8});
  args.k_cache = Tensor::zeros(DType::bf16, {1, 3, 1, 8});
  args.v_cache = Tensor::zeros(DType::bf16, {1, 3, 1, 8});
  for (int d = 0; d < 8; ++d) {
    store_float(DType::bf16, args.k_cache.data, 8 + d, float_of(kNanBits));
    store_float(DType::bf16, args.v_cache.data, 8 + d, float_of(kNanBits));
    store_float(DType::bf16, args.v_cache.data, 16 + d, 2);
  }
  args.custom_mask = Tensor::of(DType::u8, std::vector<uint8_t>{1, 0, 0, 1, 0, 1});
  args.mask_indptr = Tensor::of(DType::i32, std::vector{0, 6});
  const Tensor out = attend_on(device, args).out;
  CHECK(load_float(DType::bf16, out.data, 0) == 0);
  CHECK(load_float(DType::bf16, out.data, 8) == 1);
}

}  // namespace
}  // namespace lockstep
