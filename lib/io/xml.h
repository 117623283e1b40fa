#pragma once

// Text for an SVG image.

#include <fmt/format.h>

#include <string>
#include <string_view>

namespace vitpar::io {

inline std::string xml_escaped(std::string_view text) {
  std::string escaped;
  for (const char letter : text) {
    const bool is_markup = letter == '<' || letter == '>' || letter == '&';
    escaped += is_markup ? fmt::format("&#{};", int{letter}) : std::string(1, letter);
  }
  return escaped;
}

}  // namespace vitpar::io
