// Parses JSON as Python's json module writes it, with NaN, Infinity and lone surrogates.

#include "json_fields.h"

#include <fmt/format.h>

#include <charconv>
#include <cmath>
#include <cstdlib>

#include "files.h"

namespace vitpar::io {
namespace {

constexpr int kDeepestJson = 256;

// During parsing, NaN and Infinity are held as strings that start with this marker.
constexpr std::string_view kNumberMark = "\uFDD0\uFDEF";

// Copying or printing a value takes a stack frame for each level.
void require_shallow_json(const std::string& path, std::string_view text) {
  int64_t depth = 0;
  for (size_t at = 0; at < text.size(); ++at) {
    const char letter = text[at];
    if (letter == '"') {
      at = end_of_string(text, at);
    } else if (letter == ']' || letter == '}') {
      --depth;
    } else if (letter == '[' || letter == '{') {
      require(++depth <= kDeepestJson, path, " nests lists or objects over ", kDeepestJson,
              " deep");
    }
  }
}

void append_with_whole_pairs(std::string_view string, char16_t half_pair, std::string& result) {
  const auto is_high = [](int code) { return code >= 0xD800 && code < 0xDC00; };
  const auto is_low = [](int code) { return code >= 0xDC00 && code < 0xE000; };
  while (!string.empty()) {
    const int code = escaped_code(string);
    size_t size = string[0] == '\\' ? 2 : 1;
    if (is_high(code) && is_low(escaped_code(string.substr(6)))) {
      result += string.substr(0, size = 12);
    } else if (is_high(code) || is_low(code)) {
      result += fmt::format("\\u{:04x}", int{half_pair});
      size = 6;
    } else {
      result += string.substr(0, size);
    }
    string.remove_prefix(std::min(size, string.size()));
  }
}

std::string as_strict_json(std::string_view text, char16_t half_pair) {
  constexpr std::array<std::string_view, 3> kWords{"NaN", "Infinity", "-Infinity"};
  std::string result;
  while (!text.empty()) {
    const auto word =
        std::ranges::find_if(kWords, [&](std::string_view one) { return text.starts_with(one); });
    size_t size = 1;
    if (text[0] == '"') {
      size = std::min(end_of_string(text, 0) + 1, text.size());
      append_with_whole_pairs(text.substr(0, size), half_pair, result);
    } else if (word != kWords.end()) {
      size = word->size();
      result.append("\"").append(kNumberMark).append(*word).append("\"");
    } else {
      result += text[0];
    }
    text.remove_prefix(size);
  }
  return result;
}

void restore_marked_numbers(nlohmann::json& value) {
  if (value.is_structured()) {
    for (auto& item : value) {
      restore_marked_numbers(item);
    }
  } else if (value.is_string() && value.get_ref<std::string&>().starts_with(kNumberMark)) {
    value = std::strtod(value.get<std::string>().c_str() + kNumberMark.size(), nullptr);
  }
}

const nlohmann::json& member_of_kind(const nlohmann::json& object, std::string_view key,
                                     const nlohmann::json* empty) {
  const auto& value = json_member(object, key);
  if (!value.is_null() && value.type() != empty->type()) {
    throw InputError(fmt::format("its {} is {}, where {} is needed", key, json_excerpt(value),
                                 empty->is_array() ? "a list" : "an object"));
  }
  return value.is_null() ? *empty : value;
}

}  // namespace

int escaped_code(std::string_view text) {
  int code = 0;
  if (text.starts_with("\\u") && text.size() >= 6) {
    std::from_chars(&text[2], &text[2] + 4, code, 16);
  }
  return code;
}

nlohmann::json parse_json(const std::string& path, std::string_view text, char16_t half_pair) {
  require_shallow_json(path, text);
  auto value = nlohmann::json::parse(text, nullptr, /*allow_exceptions=*/false);
  if (!value.is_discarded()) {
    return value;
  }
  try {
    value = nlohmann::json::parse(as_strict_json(text, half_pair));
    restore_marked_numbers(value);
    return value;
  } catch (const nlohmann::json::exception& cause) {
    // The message is cut short, because its end quotes the input at any length.
    const std::string_view message = cause.what();
    const bool is_one_line = text.find('\n') == std::string_view::npos;
    const size_t column = is_one_line ? message.find("column") : std::string_view::npos;
    const size_t begin = column != std::string_view::npos ? column : message.find(']') + 2;
    const size_t size = std::min<size_t>(message.find("; last read") - begin, 300);
    throw InputError(fmt::format("{} is not JSON: {}", path, message.substr(begin, size)));
  }
}

std::string json_excerpt(const nlohmann::json& value) {
  constexpr size_t kLongest = 120;
  if (value.is_number_float() && !std::isfinite(value.get<double>())) {
    return value > 0 ? "Infinity" : value < 0 ? "-Infinity" : "NaN";  // the library writes null
  }
  const std::string text = value.dump(-1, ' ', true, nlohmann::json::error_handler_t::replace);
  return text.size() > kLongest ? text.substr(0, kLongest) + "..." : text;
}

const nlohmann::json& json_member(const nlohmann::json& object, std::string_view key) {
  static const nlohmann::json kAbsent;
  if (!object.is_object() && !object.is_null()) {
    throw InputError(fmt::format("it has {} where an object with the key {} is needed",
                                 json_excerpt(object), key));
  }
  const auto found = object.find(key);
  return found == object.end() ? kAbsent : *found;
}

const nlohmann::json& json_list(const nlohmann::json& object, std::string_view key) {
  static const auto kEmpty = nlohmann::json::array();
  return member_of_kind(object, key, &kEmpty);
}

const nlohmann::json& json_object(const nlohmann::json& object, std::string_view key) {
  static const auto kEmpty = nlohmann::json::object();
  return member_of_kind(object, key, &kEmpty);
}

}  // namespace vitpar::io
