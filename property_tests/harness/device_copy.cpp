#include "property_tests/harness/device_copy.h"

#include <cstdlib>

namespace lockstep::props {
namespace {

/// Host bytes that hold tensors with one owner.
struct Region {
  char* begin;
  char* end;
  std::vector<Tensor*> tensors;

  [[nodiscard]] Tensor bytes() const { return Tensor::view(begin, DType::u8, {end - begin}); }
};

int64_t span_bytes(const Tensor& tensor) {
  if (tensor.elements() == 0) return 0;
  int64_t span = 1;
  for (int axis = 0; axis < tensor.rank(); ++axis) span += (tensor.shape[axis] - 1) * tensor.strides[axis];
  return span * size_of(tensor.dtype);
}

std::vector<Region> regions_of(const std::vector<Tensor*>& tensors) {
  std::vector<Region> regions;
  for (Tensor* tensor : tensors) {
    if (!*tensor) continue;
    char* begin = tensor->as<char>();
    auto found = std::ranges::find_if(
        regions, [&](const Region& r) { return tensor->owner && r.tensors[0]->owner == tensor->owner; });
    if (found == regions.end()) found = regions.insert(found, {begin, begin, {}});
    found->begin = std::min(found->begin, begin);
    found->end = std::max(found->end, begin + span_bytes(*tensor));
    found->tensors.push_back(tensor);
  }
  return regions;
}

std::vector<Tensor> allocate(const std::vector<Region>& regions) {
  const bool exact = exact_allocations();
  constexpr int64_t kAlignment = 256;
  thread_local Tensor arena;
  int64_t needed = 0;
  for (const Region& region : regions) needed += round_up<int64_t>(region.end - region.begin, kAlignment);
  if (!exact && (!arena || arena.bytes() < needed)) arena = gpu::zeros(DType::u8, {2 * needed + (32 << 20)});
  std::vector<Tensor> parts;
  int64_t used = 0;
  for (const Region& region : regions) {
    const int64_t size = region.end - region.begin;
    parts.push_back(exact ? gpu::allocate(DType::u8, {size}) : arena.slice(0, used, used + size));
    used += round_up(size, kAlignment);
  }
  return parts;
}

}  // namespace

bool exact_allocations() {
  static const bool exact = std::getenv("LOCKSTEP_EXACT_ALLOCATIONS") != nullptr;
  return exact;
}

gpu::Stream thread_stream() {
  thread_local const auto stream = gpu::make_stream();
  return stream.get();
}

DeviceCopy::DeviceCopy(const std::vector<Tensor*>& tensors) {
  const std::vector<Region> regions = regions_of(tensors);
  regions_ = allocate(regions);
  reload(tensors);
  for (size_t i = 0; i < regions.size(); ++i) {
    for (Tensor* tensor : regions[i].tensors) {
      tensor->data = regions_[i].as<char>() + (tensor->as<char>() - regions[i].begin);
      tensor->device = Device::cuda;
      tensor->owner = regions_[i].owner;
    }
  }
}

void DeviceCopy::reload(const std::vector<Tensor*>& tensors) const {
  const std::vector<Region> regions = regions_of(tensors);
  for (size_t i = 0; i < regions.size(); ++i) gpu::copy(regions[i].bytes(), regions_.at(i), thread_stream());
}

}  // namespace lockstep::props
