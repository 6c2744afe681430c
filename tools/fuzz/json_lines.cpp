// Reads and computes one line of `lockstep metadata`.
#include "tools/fuzz/target.h"
#include "tools/io/metadata/transform_case.h"

void lockstep::fuzz::read(std::string_view bytes) {
  static_cast<void>(io::TransformCase(std::string(bytes)).run(Device::cpu));
}
