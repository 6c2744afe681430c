// Reads and computes a case or golden file.
#include "tools/fuzz/target.h"
#include "tools/io/case_kind.h"

void lockstep::fuzz::read(std::string_view bytes) {
  io::CaseReader reader(io::parse_safetensors({bytes}));
  const io::Tensors outputs = io::kind_of(reader).run(reader, Device::cpu);
  io::differences(reader, outputs, io::stored_outputs(reader));
}
