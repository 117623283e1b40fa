#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>

namespace vitpar::data {

struct Letter {
  int32_t code = -1;  // negative for a byte that is not UTF-8
  size_t size = 1;
};

// Of a text that is not empty.
Letter first_letter(std::string_view text);
Letter last_letter(std::string_view text);

bool is_white_space(int32_t letter);
std::string utf8_of(int32_t letter);
std::string to_nfc(std::string_view text);

// The offset of the first byte that is not UTF-8, or npos.
size_t find_invalid_utf8(std::string_view text);
void require_utf8(std::string_view text);

// A regular expression as the `tokenizers` package reads it.
class Pattern {
 public:
  explicit Pattern(const std::string& expression);

  // Visits each match and each stretch between two, in order. `text` is valid UTF-8.
  void split(std::string_view text, const std::function<void(std::string_view)>& visit) const;

 private:
  struct Compiled;
  std::shared_ptr<const Compiled> compiled_;
};

}  // namespace vitpar::data
