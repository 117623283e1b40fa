// The normalizers of a tokenizer.json.

#include <utf8proc.h>

#include "stages.h"

namespace vitpar::data::stages {
namespace {

// A normalizer that replaces each character by `rewrite(code point)`.
Normalizer by_letter(std::function<std::string(int32_t)> rewrite) {
  return [rewrite = std::move(rewrite)](std::string_view text, bool& is_first) {
    std::string result;
    while (!text.empty()) {
      const Letter letter = first_letter(text);
      result += rewrite(letter.code);
      is_first = is_first && !result.empty();
      text.remove_prefix(letter.size);
    }
    return result;
  };
}

// `tokenizers` normalizes by the tables of Unicode 9. These ranges hold the characters of Unicode
// 10 to 17 that decompose, compose or are reordered, and no older ones that do.
// clang-format off
constexpr auto kNewerThanNormalForms = std::to_array<std::pair<int32_t, int32_t>>({
    {0x7FD, 0x7FD}, {0x897, 0x89F}, {0x8CA, 0x8D3}, {0x9FE, 0x9FE}, {0xC3C, 0xC3C}, {0xD3B, 0xD3C},
    {0xEBA, 0xEBA}, {0x1715, 0x1715}, {0x1ABF, 0x1AEB}, {0x1DF6, 0x1DFA}, {0x32FF, 0x32FF},
    {0xA7F1, 0xA7F4}, {0xA82C, 0xA82C}, {0xAB69, 0xAB69}, {0x105C0, 0x105F3}, {0x10781, 0x107BA},
    {0x10D24, 0x10D6D}, {0x10EAB, 0x10F85}, {0x11070, 0x11070}, {0x1133B, 0x1133B},
    {0x11380, 0x113E2}, {0x1145E, 0x1145E}, {0x11839, 0x1183A}, {0x11930, 0x11A99},
    {0x11D42, 0x11D97}, {0x11F41, 0x11F42}, {0x16100, 0x16139}, {0x16D40, 0x16D79},
    {0x16FF0, 0x16FF1}, {0x1CCD6, 0x1CCF9}, {0x1E030, 0x1E6F5}, {0x1F16C, 0x1F16C},
    {0x1FBF0, 0x1FBF9},
});
// clang-format on

bool is_newer_than_normal_forms(int32_t code) {
  const auto* range = std::ranges::lower_bound(kNewerThanNormalForms, code, {},
                                               &std::pair<int32_t, int32_t>::second);
  return range != kNewerThanNormalForms.end() && code >= range->first;
}

// A newer character stays as it is, and nothing moves or composes across it.
Normalizer normal_form(bool composed, bool compatible) {
  return [=](std::string_view text, bool&) {
    std::string result;
    size_t done = 0;
    for (size_t at = 0; at < text.size();) {
      const bool is_ascii = static_cast<uint8_t>(text[at]) < 0x80;
      const Letter letter = is_ascii ? Letter{} : first_letter(text.substr(at));
      if (!is_ascii && is_newer_than_normal_forms(letter.code)) {
        result += to_normal_form(text.substr(done, at - done), composed, compatible);
        result += text.substr(at, letter.size);
        done = at + letter.size;
      }
      at += letter.size;
    }
    return result + to_normal_form(text.substr(done), composed, compatible);
  };
}

std::string lower_letter(int32_t code) {
  return code == 0x130 ? "i\u0307" : utf8_of(utf8proc_tolower(code));
}

std::string unless_mark(int32_t code) {
  const auto category = utf8proc_category(code);
  const bool is_mark = category >= UTF8PROC_CATEGORY_MN && category <= UTF8PROC_CATEGORY_ME;
  return is_mark ? "" : utf8_of(code);
}

std::string nmt_letter(int32_t code) {
  constexpr std::u32string_view kSpaces =
      U"\t\n\f\r\u1680\u200B\u200C\u200D\u200E\u200F\u2028\u2029\u2581\uFEFF\uFFFD";
  if (kSpaces.find(static_cast<char32_t>(code)) != std::u32string_view::npos) {
    return " ";
  }
  const bool is_control = (code > 0 && code < ' ') || code == 0x7F || code == 0x8F || code == 0x9F;
  return is_control ? "" : utf8_of(code);
}

std::string bert_clean_letter(int32_t code) {
  const auto category = utf8proc_category(code);
  const bool is_control = category >= UTF8PROC_CATEGORY_CC && category <= UTF8PROC_CATEGORY_CO;
  if (code == 0xFFFD || (is_control && code != '\t' && code != '\n' && code != '\r')) {
    return "";
  }
  return is_white_space(code) ? " " : utf8_of(code);
}

std::string spaced_if_chinese(int32_t code) {
  constexpr std::array<std::pair<int32_t, int32_t>, 7> kRanges{{{0x3400, 0x4DBF},
                                                                {0x4E00, 0x9FFF},
                                                                {0xF900, 0xFAFF},
                                                                {0x20000, 0x2A6DF},
                                                                {0x2A700, 0x2B81F},
                                                                {0x2B920, 0x2CEAF},
                                                                {0x2F800, 0x2FA1F}}};
  const bool is_chinese = std::ranges::any_of(
      kRanges, [&](const auto& range) { return code >= range.first && code <= range.second; });
  return is_chinese ? " " + utf8_of(code) + " " : utf8_of(code);
}

Normalizer bert_normalizer(const Json& step) {
  std::vector<Normalizer> parts;
  const bool lowers = io::json_field(step, "lowercase", true);
  if (io::json_field(step, "clean_text", true)) {
    parts.push_back(by_letter(bert_clean_letter));
  }
  if (io::json_field(step, "handle_chinese_chars", true)) {
    parts.push_back(by_letter(spaced_if_chinese));
  }
  if (io::json_field(step, "strip_accents", lowers)) {
    parts.push_back(normal_form(false, false));
    parts.push_back(by_letter([](int32_t code) {
      return utf8proc_category(code) == UTF8PROC_CATEGORY_MN ? "" : utf8_of(code);
    }));
  }
  if (lowers) {
    parts.push_back(by_letter(lower_letter));
  }
  return [parts](std::string_view text, bool& is_first) {
    std::string result(text);
    for (const Normalizer& part : parts) {
      result = part(result, is_first);
    }
    return result;
  };
}

Normalizer replacing(const Json& step) {
  const Pattern pattern(expression_of(step));
  const auto content = io::json_field<std::string>(step, "content");
  return [=](std::string_view text, bool& is_first) {
    std::string result;
    pattern.split(text, [&](std::string_view part, bool is_match) {
      result += is_match ? content : part;
      // A replacement counts as coming from the last character of its match.
      if (is_match && !part.empty() && part.data() == text.data()) {
        is_first = is_first && !content.empty() && first_letter(part).size == part.size();
      }
    });
    return result;
  };
}

Normalizer stripping(bool left, bool right) {
  return [=](std::string_view text, bool& is_first) {
    const size_t leading = left ? leading_space(text) : 0;
    is_first = is_first && leading == 0;
    text.remove_prefix(leading);
    text.remove_suffix(right ? trailing_space(text) : 0);
    return std::string(text);
  };
}

}  // namespace

Normalizer make_normalizer(const Json& step) {
  const std::string type = type_of(step);
  if (type == "NFC" || type == "NFD" || type == "NFKC" || type == "NFKD") {
    return normal_form(type.ends_with('C'), type.starts_with("NFK"));
  }
  if (type == "Lowercase") {
    return by_letter(lower_letter);
  }
  if (type == "StripAccents") {
    return by_letter(unless_mark);
  }
  if (type == "Nmt") {
    return by_letter(nmt_letter);
  }
  if (type == "BertNormalizer") {
    return bert_normalizer(step);
  }
  if (type == "Replace") {
    return replacing(step);
  }
  if (type == "Strip") {
    return stripping(io::json_field<bool>(step, "strip_left"),
                     io::json_field<bool>(step, "strip_right"));
  }
  if (type == "Prepend") {
    return [start = io::json_field<std::string>(step, "prepend")](std::string_view text, bool&) {
      return text.empty() ? "" : start + std::string(text);
    };
  }
  if (type == "ByteLevel") {
    return [](std::string_view text, bool&) { return to_byte_letters(text); };
  }
  if (type == "Precompiled") {
    return make_character_map(step);
  }
  refuse_step("normalizer", step);
}

}  // namespace vitpar::data::stages
