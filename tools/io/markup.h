// Text inside HTML or XML.
#pragma once

#include <string>

namespace lockstep::io {

/// Safe between tags and in a quoted attribute. XML forbids control characters, which become '?', and bytes
/// that are not UTF-8, which become U+FFFD.
std::string escaped(const std::string& text);

}  // namespace lockstep::io
