// Rewrites JSON, which may have comments and surrogate pairs, so that a YAML parser can read it.

#include <fmt/format.h>

#include "io/files.h"
#include "text_places.h"
#include "vitpar/core/error.h"
#include "yaml_text.h"

namespace vitpar::config {
namespace {

// JSON spells a character beyond U+FFFF as two escapes, which YAML rejects, so they are joined.
void append_joining_surrogates(std::string_view string, std::string& text) {
  const auto escape_at = [&](size_t at) { return io::escaped_code(from_place(string, at)); };
  for (size_t at = 0; at < string.size();) {
    if (escape_at(at) >> 10 == 0xD800 >> 10 && escape_at(at + 6) >> 10 == 0xDC00 >> 10) {
      text += fmt::format("\\U{:08X}",
                          0x10000 + (escape_at(at) % 1024 * 1024) + (escape_at(at + 6) % 1024));
      at += 12;
    } else {
      const size_t size = string[at] == '\\' ? 2 : 1;
      text += string.substr(at, size);
      at += size;
    }
  }
}

}  // namespace

std::string json_as_yaml(std::string_view json, const std::string& path) {
  std::string text;
  for (size_t at = 0, end = 0; at < json.size(); at = end) {
    const std::string_view rest = json.substr(at);
    const bool stands_alone =
        text.empty() || std::string_view(" \t\n,{}[]\"").find(text.back()) != kNowhere ||
        is_decimal_digit(text.back()) || text.ends_with("true") || text.ends_with("false");
    if (rest.starts_with('"')) {
      end = io::end_of_string(json, at) + 1;
      append_joining_surrogates(json.substr(at, end - at), text);
    } else if (rest.starts_with("//") && stands_alone) {
      end = json.find('\n', at);
    } else if (rest.starts_with("/*") && stands_alone) {
      end = json.find("*/", at + 2);
      if (end == kNowhere) {
        throw InputError(fmt::format("{}:{}: this comment has no */", path, line_at(json, at)));
      }
      text += std::string(line_at(rest, end - at) - 1, '\n') + " ";
      end += 2;
    } else {
      text += json[at];
      end = at + 1;
    }
  }
  return text;
}

}  // namespace vitpar::config
