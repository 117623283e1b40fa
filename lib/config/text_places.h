#pragma once

// Helpers for offsets and line numbers in the text of a settings file.

#include <algorithm>
#include <string_view>

namespace vitpar::config {

inline constexpr std::string_view kBlanks = " \t\n";
inline constexpr size_t kNowhere = std::string_view::npos;

inline std::string_view from_place(std::string_view text, size_t at) {
  return text.substr(std::min(at, text.size()));
}

inline int line_at(std::string_view text, size_t at) {
  return 1 + static_cast<int>(std::ranges::count(text.substr(0, at), '\n'));
}

inline bool is_decimal_digit(char letter) { return letter >= '0' && letter <= '9'; }

}  // namespace vitpar::config
