// Text inside HTML or XML.
#pragma once

#include <string>
#include <string_view>

namespace lockstep::io {

/// Safe between tags and in a quoted attribute. Control characters, which XML forbids, become '?'.
inline std::string escaped(std::string_view text) {
  std::string safe;
  for (const char c : text) {
    if (std::string_view("<>&\"'\n").find(c) != std::string_view::npos) {
      safe += "&#" + std::to_string(c) + ';';
    } else {
      safe += static_cast<unsigned char>(c) < ' ' ? '?' : c;
    }
  }
  return safe;
}

}  // namespace lockstep::io
