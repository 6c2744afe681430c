// Reads the manifest of a golden directory.
#include "tools/fuzz/target.h"
#include "tools/io/golden.h"

void lockstep::fuzz::read(std::string_view bytes) { io::parse_manifest(bytes, "manifest"); }
