#pragma once

// UTF-8, Unicode normalization and regular expressions, for the tokenizers.

#include <c10/util/FunctionRef.h>

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

namespace vitpar::data {

struct Letter {
  int32_t code = -1;  // negative for a byte that is not UTF-8
  size_t size = 1;
};

// The first and the last character of a text, which must not be empty.
Letter first_letter(std::string_view text);
Letter last_letter(std::string_view text);

bool is_white_space(int32_t letter);
std::string utf8_of(int32_t letter);
std::string to_nfc(std::string_view text);
// NFC, NFD, NFKC or NFKD.
std::string to_normal_form(std::string_view text, bool composed, bool compatible);
// How many bytes of white space the text has at its start, and at its end.
size_t leading_space(std::string_view text);
size_t trailing_space(std::string_view text);
std::string replace_every(std::string_view text, std::string_view old, std::string_view with);

// Unicode's word characters, for use inside a regular expression's brackets.
inline constexpr const char* kWordLetters = R"(\p{Alphabetic}\p{M}\p{Nd}\p{Pc}\x{200C}\x{200D})";

// The offset of the first byte that is not UTF-8, or npos.
size_t find_invalid_utf8(std::string_view text);
void require_utf8(std::string_view text);

std::string escaped_for_pattern(std::string_view text);

// A regular expression as the `tokenizers` package reads it.
class Pattern {
 public:
  explicit Pattern(const std::string& expression);

  // Visits each match, which may be empty, and the text between matches, in order. `text` must be
  // valid UTF-8.
  void split(std::string_view text,
             c10::function_ref<void(std::string_view part, bool is_match)> visit) const;
  bool occurs_in(std::string_view text) const;

 private:
  struct Compiled;
  std::shared_ptr<const Compiled> compiled_;
};

}  // namespace vitpar::data
