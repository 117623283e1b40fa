#include "unicode.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>
#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <cstdlib>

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

// PCRE2's own \s also matches U+180E, which Unicode no longer counts as white space.
std::string with_unicode_spaces(const std::string& expression) {
  std::string result;
  for (size_t i = 0; i < expression.size(); ++i) {
    const std::string item = expression.substr(i, expression[i] == '\\' ? 2 : 1);
    const bool is_space = item == "\\s" || item == "\\S";
    result += is_space ? concat(item == "\\s" ? "\\p" : "\\P", "{White_Space}") : item;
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

std::string to_nfc(std::string_view text) {
  if (std::ranges::all_of(text, [](uint8_t byte) { return byte < 0x80; })) {
    return std::string(text);
  }
  uint8_t* composed = nullptr;
  const auto size =
      utf8proc_map(as_unsigned(text), std::ssize(text), &composed,
                   static_cast<utf8proc_option_t>(UTF8PROC_STABLE | UTF8PROC_COMPOSE));
  const std::unique_ptr<uint8_t, void (*)(void*)> owner(composed, std::free);
  if (size < 0) {
    throw Error(concat("cannot normalise a text: ", utf8proc_errmsg(size)));
  }
  return {composed, composed + size};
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
  std::unique_ptr<pcre2_match_context, void (*)(pcre2_match_context*)> context{
      pcre2_match_context_create(nullptr), pcre2_match_context_free};
};

Pattern::Pattern(const std::string& expression) {
  const std::string source = with_unicode_spaces(expression);
  const auto compiled = std::make_shared<Compiled>();
  int code = 0;
  size_t offset = 0;
  compiled->code.reset(pcre2_compile(as_unsigned(source), source.size(), PCRE2_UTF | PCRE2_UCP,
                                     &code, &offset, nullptr));
  require(compiled->code != nullptr, "the pattern ", expression,
          " cannot be used: ", pcre2_message(code));
  pcre2_jit_compile(compiled->code.get(), PCRE2_JIT_COMPLETE);  // else it is interpreted
  pcre2_set_match_limit(compiled->context.get(), UINT32_MAX);   // a long run of spaces takes steps
  compiled_ = compiled;
}

void Pattern::split(std::string_view text,
                    const std::function<void(std::string_view)>& visit) const {
  const std::unique_ptr<pcre2_match_data, void (*)(pcre2_match_data*)> match(
      pcre2_match_data_create(1, nullptr), pcre2_match_data_free);
  const size_t* bounds = pcre2_get_ovector_pointer(match.get());
  for (size_t done = 0; done < text.size(); done = bounds[1]) {
    const int status =
        pcre2_match(compiled_->code.get(), as_unsigned(text), text.size(), done,
                    PCRE2_NO_UTF_CHECK | PCRE2_NOTEMPTY, match.get(), compiled_->context.get());
    if (status == PCRE2_ERROR_NOMATCH) {
      visit(text.substr(done));
      return;
    }
    if (status < 0) {
      throw InputError("the tokenizer's pattern fails on this text: " + pcre2_message(status));
    }
    if (bounds[0] > done) {
      visit(text.substr(done, bounds[0] - done));
    }
    visit(text.substr(bounds[0], bounds[1] - bounds[0]));
  }
}

}  // namespace vitpar::data
