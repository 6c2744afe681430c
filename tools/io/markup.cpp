#include "tools/io/markup.h"

#include <nlohmann/json.hpp>

namespace lockstep::io {

std::string escaped(const std::string& text) {
  using Json = nlohmann::json;
  const std::string valid = Json::parse(Json(text).dump(-1, ' ', false, Json::error_handler_t::replace));
  std::string safe;
  for (const char c : valid) {
    if (std::string_view("<>&\"'\n").find(c) != std::string_view::npos) {
      safe += "&#" + std::to_string(c) + ';';
    } else {
      safe += static_cast<unsigned char>(c) < ' ' ? '?' : c;
    }
  }
  return safe;
}

}  // namespace lockstep::io
