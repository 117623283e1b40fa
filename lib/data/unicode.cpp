// Built on utf8proc and PCRE2, with \s and \w rewritten to match as in the `tokenizers` package.

#include "unicode.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <fmt/format.h>
#include <pcre2.h>
#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <utility>

#include "vitpar/core/error.h"

namespace vitpar::data {
namespace {

const uint8_t* as_unsigned(std::string_view text) {
  return reinterpret_cast<const uint8_t*>(text.data());
}

std::string pcre2_message(int code) {
  std::array<uint8_t, 256> text{};
  pcre2_get_error_message(code, text.data(), text.size());
  return reinterpret_cast<const char*>(text.data());
}

// PCRE2's own \s also matches U+180E, which Unicode no longer counts as white space, and its \w
// depends on its version.
std::string with_unicode_classes(const std::string& expression) {
  const std::string word = R"(\p{Alphabetic}\p{M}\p{Nd}\p{Pc})";
  const std::string latin_numbers = R"(\xB2\xB3\xB9\xBC-\xBE)";  // Oniguruma's, outside brackets
  std::string result;
  bool in_brackets = false;
  for (size_t i = 0; i < expression.size(); ++i) {
    const std::string item = expression.substr(i, expression[i] == '\\' ? 2 : 1);
    in_brackets = item == "[" || (in_brackets && item != "]");
    if (item == "\\s" || item == "\\S") {
      result += item == "\\s" ? "\\p{White_Space}" : "\\P{White_Space}";
    } else if (!in_brackets && (item == "\\w" || item == "\\W")) {
      result += fmt::format("{}{}{}]", item == "\\w" ? "[" : "[^", word, latin_numbers);
    } else {
      result += item == "\\w" ? word : item;
    }
    i += item.size() - 1;
  }
  return result;
}

}  // namespace

Letter first_letter(std::string_view text) {
  int32_t code = -1;
  const auto size = utf8proc_iterate(as_unsigned(text), std::ssize(text), &code);
  return size > 0 ? Letter{code, static_cast<size_t>(size)} : Letter{};
}

Letter last_letter(std::string_view text) {
  size_t size = 1;
  while (size < std::min<size_t>(text.size(), 4) && (text[text.size() - size] & 0xC0) == 0x80) {
    ++size;
  }
  const Letter letter = first_letter(text.substr(text.size() - size));
  return letter.size == size ? letter : Letter{};
}

bool is_white_space(int32_t letter) {
  const auto category = utf8proc_category(letter);
  return (letter >= '\t' && letter <= '\r') || letter == 0x85 || category == UTF8PROC_CATEGORY_ZS ||
         category == UTF8PROC_CATEGORY_ZL || category == UTF8PROC_CATEGORY_ZP;
}

std::string utf8_of(int32_t letter) {
  std::array<uint8_t, 4> bytes{};
  return {bytes.begin(), bytes.begin() + utf8proc_encode_char(letter, bytes.data())};
}

size_t leading_space(std::string_view text) {
  size_t size = 0;
  while (size < text.size() && is_white_space(first_letter(text.substr(size)).code)) {
    size += first_letter(text.substr(size)).size;
  }
  return size;
}

size_t trailing_space(std::string_view text) {
  std::string_view rest = text;
  while (!rest.empty() && is_white_space(last_letter(rest).code)) {
    rest.remove_suffix(last_letter(rest).size);
  }
  return text.size() - rest.size();
}

std::string replace_every(std::string_view text, std::string_view old, std::string_view with) {
  std::string result;
  for (size_t at = 0; !old.empty() && (at = text.find(old)) != std::string_view::npos;) {
    result.append(text.substr(0, at)).append(with);
    text.remove_prefix(at + old.size());
  }
  return result.append(text);
}

std::string to_nfc(std::string_view text) { return to_normal_form(text, true, false); }

std::string to_normal_form(std::string_view text, bool composed, bool compatible) {
  if (std::ranges::all_of(text, [](uint8_t byte) { return byte < 0x80; })) {
    return std::string(text);
  }
  const int options = UTF8PROC_STABLE | (composed ? UTF8PROC_COMPOSE : UTF8PROC_DECOMPOSE) |
                      (compatible ? UTF8PROC_COMPAT : 0);
  uint8_t* result = nullptr;
  const auto size = utf8proc_map(as_unsigned(text), std::ssize(text), &result,
                                 static_cast<utf8proc_option_t>(options));
  const std::unique_ptr<uint8_t, void (*)(void*)> owner(result, std::free);
  if (size < 0) {
    throw Error(fmt::format("cannot normalise a text: {}", utf8proc_errmsg(size)));
  }
  return {result, result + size};
}

size_t find_invalid_utf8(std::string_view text) {
  for (size_t at = 0; at < text.size(); ++at) {
    if (static_cast<uint8_t>(text[at]) >= 0x80) {
      const Letter letter = first_letter(text.substr(at));
      if (letter.code < 0) {
        return at;
      }
      at += letter.size - 1;
    }
  }
  return std::string_view::npos;
}

void require_utf8(std::string_view text) {
  const size_t at = find_invalid_utf8(text);
  require(at == std::string_view::npos, "the text is not UTF-8 at its byte ", at);
}

struct Pattern::Compiled {
  std::unique_ptr<pcre2_code, void (*)(pcre2_code*)> code{nullptr, pcre2_code_free};
  decltype(&pcre2_match) match = pcre2_match;  // the interpreter, unless JIT compilation works
};

Pattern::Pattern(const std::string& expression) {
  const std::string source = "(*LF)" + with_unicode_classes(expression);
  const auto compiled = std::make_shared<Compiled>();
  int code = 0;
  size_t offset = 0;
  compiled->code.reset(pcre2_compile(
      as_unsigned(source), source.size(),
      PCRE2_UTF | PCRE2_UCP | PCRE2_MULTILINE | PCRE2_NEVER_BACKSLASH_C, &code, &offset, nullptr));
  require(compiled->code != nullptr, "the pattern ", expression.substr(0, 400),
          " cannot be used: ", pcre2_message(code));
  if (pcre2_jit_compile(compiled->code.get(), PCRE2_JIT_COMPLETE) == 0) {
    compiled->match = pcre2_jit_match;
  }
  compiled_ = compiled;
}

std::string escaped_for_pattern(std::string_view text) {
  std::string expression;
  for (const char letter : text) {
    const bool has_meaning =
        std::string_view(R"(\^$.|?*+()[]{})").find(letter) != std::string::npos;
    expression.append(has_meaning ? 1 : 0, '\\').push_back(letter);
  }
  return expression;
}

void Pattern::split(std::string_view text,
                    c10::function_ref<void(std::string_view, bool)> visit) const {
  const std::unique_ptr<pcre2_match_data, void (*)(pcre2_match_data*)> match(
      pcre2_match_data_create(1, nullptr), pcre2_match_data_free);
  // A long run of spaces takes more steps than the default limit, which ends runaway patterns.
  const std::unique_ptr<pcre2_match_context, void (*)(pcre2_match_context*)> context(
      text.size() > 100'000 ? pcre2_match_context_create(nullptr) : nullptr,
      pcre2_match_context_free);
  if (context) {
    pcre2_set_match_limit(context.get(), std::min<size_t>(100 * text.size(), UINT32_MAX));
  }
  const size_t* bounds = pcre2_get_ovector_pointer(match.get());
  size_t done = 0;
  bool has_matched = false;
  for (size_t from = 0; from < text.size() || done < text.size();) {
    const int status = compiled_->match(compiled_->code.get(), as_unsigned(text), text.size(), from,
                                        PCRE2_NO_UTF_CHECK, match.get(), context.get());
    if (status == PCRE2_ERROR_NOMATCH) {
      visit(text.substr(done), false);
      return;
    }
    if (status < 0) {
      throw InputError("the tokenizer's pattern fails on this text: " + pcre2_message(status));
    }
    if (std::exchange(has_matched, true) && bounds[1] == done) {  // empty, where the last one ended
      from += first_letter(text.substr(from)).size;
      continue;
    }
    if (bounds[0] > done) {
      visit(text.substr(done, bounds[0] - done), false);
    }
    visit(text.substr(bounds[0], bounds[1] - bounds[0]), true);
    from = done = bounds[1];
  }
}

bool Pattern::occurs_in(std::string_view text) const {
  bool found = false;
  split(text, [&](std::string_view, bool is_match) { found = found || is_match; });
  return found;
}

}  // namespace vitpar::data
