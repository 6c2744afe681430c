#include "gpu/requirements.h"

#include "gpu/runtime.h"
#include "metadata/error.h"
#include "tests/support/test.h"

namespace lockstep::test {
namespace {

using gpu::why_unusable;

TEST_CASE("a machine that cannot run the kernels is told why", "[device]") {
  CHECK(why_unusable({13000, 13000, "", "NVIDIA H200", 9, 0}).empty());
  // Any driver of the same major version will do, and so will an older one that the runtime accepts.
  CHECK(why_unusable({12020, 12080, "", "NVIDIA H100", 9, 0}).empty());
  CHECK(why_unusable({12020, 13000, "", "NVIDIA H100", 9, 0}).empty());

  check_contains(why_unusable({0, 13000, "insufficient"}), "no NVIDIA driver is installed");
  check_contains(why_unusable({12020, 13000, "insufficient"}),
                 "supports CUDA 12.2, but this build needs CUDA 13: update the driver");
  check_contains(why_unusable({13000, 13000, "none is detected"}), "no CUDA device: none is detected");
  check_contains(why_unusable({13000, 13000, "", "NVIDIA A100", 8, 0}),
                 "NVIDIA A100 has compute capability 8.0, but the kernels need a Hopper GPU");
  check_contains(why_unusable({13000, 13000, "", "NVIDIA B200", 10, 0}), "compute capability 10.0");
}

TEST_CASE("too little GPU memory is named, and spoils no later call", "[device][gpu]") {
  try {
    gpu::zeros(DType::u8, {1 << 20, 1 << 19});
    FAIL("512 GiB were allocated");
  } catch (const DeviceError& error) {
    check_contains(error.what(), "the GPU is out of memory: 524288 MiB are needed");
  }
  CHECK(gpu::download(gpu::zeros(DType::i32, {1})).as<int32_t>()[0] == 0);
}

}  // namespace
}  // namespace lockstep::test
