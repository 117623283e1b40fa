// Cuts a Jinja template into tokens.

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <cstdlib>

#include "data/unicode.h"
#include "jinja.h"
#include "vitpar/core/error.h"

namespace vitpar::chat {
namespace {

constexpr std::string_view kDigits = "0123456789";
constexpr std::string_view kNameLetters =
    "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_0123456789";

class Lexer {
 public:
  explicit Lexer(std::string_view source) : source_(source), rest_(source) {}

  std::vector<Token> run() {
    try {
      while (!rest_.empty()) {
        read_data();
        if (!rest_.empty()) {
          read_tag();
        }
      }
    } catch (const InputError& error) {
      throw InputError(fmt::format("line {}: {}", line_, error.what()));
    }
    add(Token::end);
    return std::move(tokens_);
  }

 private:
  void add(Token::Kind kind, std::string_view text = {}, Value value = {}) {
    tokens_.push_back({kind, std::string(text), std::move(value), line_});
  }

  std::string_view take(size_t size) {
    const std::string_view taken = rest_.substr(0, size);
    line_ += static_cast<int>(std::ranges::count(taken, '\n'));
    rest_.remove_prefix(taken.size());
    return taken;
  }

  bool accept(std::string_view word) {
    return rest_.starts_with(word) && !take(word.size()).empty();
  }
  void skip_space() { take(rest_.size() - stripped(rest_, true, false).size()); }

  // Reads up to the next tag, which decides how much white space stays before it.
  void read_data() {
    const bool starts_line =
        rest_.size() == source_.size() || source_[source_.size() - rest_.size() - 1] == '\n';
    size_t tag = 0;
    while ((tag = rest_.find('{', tag)) != std::string_view::npos &&
           rest_.substr(tag + 1, 1).find_first_of("{%#") != 0) {
      ++tag;
    }
    std::string_view text = take(tag);
    const std::string_view sign = rest_.substr(std::min<size_t>(2, rest_.size()), 1);
    const size_t last_line = text.rfind('\n') + 1;
    if (sign == "-") {
      text = stripped(text, false, true);
    } else if (sign != "+" && !rest_.empty() && !rest_.starts_with("{{") &&
               (last_line > 0 || starts_line) &&
               stripped(text.substr(last_line), true, false).empty()) {
      text = text.substr(0, last_line);
    }
    if (!text.empty()) {
      add(Token::data, text);
    }
  }

  // Reads the end of a tag, if it comes next, and the white space that goes with it.
  bool accept_end(const std::string& end) {
    if (accept("-" + end)) {
      skip_space();
    } else if (!accept(end)) {
      return end != "}}" && accept("+" + end);
    } else if (end != "}}") {
      accept("\n");
    }
    return true;
  }

  void read_tag() {
    const char kind = take(2)[1];
    take(rest_.starts_with('-') || rest_.starts_with('+') ? 1 : 0);
    if (kind == '#') {
      while (!accept_end("#}")) {
        require(!take(1).empty(), "a comment does not end");
      }
      return;
    }
    add(kind == '{' ? Token::print : Token::block);
    int braces = 0;  // "}}" may close two dicts
    for (skip_space(); braces > 0 || !accept_end(kind == '{' ? "}}" : "%}"); skip_space()) {
      require(!rest_.empty(), "a tag does not end");
      braces += rest_[0] == '{' ? 1 : rest_[0] == '}' ? -1 : 0;
      read_word();
    }
    add(Token::close);
  }

  void read_word() {
    if (rest_[0] == '"' || rest_[0] == '\'') {
      read_string();
    } else if (kDigits.find(rest_[0]) != std::string_view::npos) {
      read_number();
    } else if (kNameLetters.find(rest_[0]) != std::string_view::npos) {
      add(Token::name, take(rest_.find_first_not_of(kNameLetters)));
    } else {
      constexpr std::array<std::string_view, 6> kPairs{"==", "!=", "<=", ">=", "//", "**"};
      const bool is_pair = std::ranges::count(kPairs, rest_.substr(0, 2)) > 0;
      add(Token::symbol, take(is_pair ? 2 : data::first_letter(rest_).size));
    }
  }

  void read_number() {
    const char* begin = &rest_.front();
    const char* end = begin + rest_.size();
    int64_t whole = 0;
    double real = 0;
    const auto as_whole = std::from_chars(begin, end, whole);
    const auto as_real = std::from_chars(begin, end, real);
    require(as_whole.ec == std::errc() && as_real.ec == std::errc(), "a number is too large");
    // In "items.0.name", the dots are not the number's.
    const bool is_whole =
        as_real.ptr == as_whole.ptr || as_real.ptr[-1] == '.' || tokens_.back().text == ".";
    take((is_whole ? as_whole.ptr : as_real.ptr) - begin);
    add(Token::constant, {}, is_whole ? Value::integer(whole) : Value::real(real));
  }

  std::string read_escape() {
    constexpr std::string_view kNamed = "ntrabfv\\'\"";
    const char letter = rest_.empty() ? '\\' : take(1)[0];
    if (const size_t at = kNamed.find(letter); at != std::string_view::npos) {
      return {"\n\t\r\a\b\f\v\\'\""[at]};
    }
    if (const size_t at = std::string_view("xuU").find(letter); at != std::string_view::npos) {
      const std::string digits(take(size_t{2} << at));
      const char* end = digits.data() + digits.size();
      uint32_t code = 0;
      require(std::from_chars(digits.data(), end, code, 16).ptr == end && code <= 0x10FFFF &&
                  (code < 0xD800 || code > 0xDFFF),
              "an escape in a string is no character");
      return data::utf8_of(static_cast<int32_t>(code));
    }
    if (letter == 'N' || (letter >= '0' && letter <= '7') || static_cast<uint8_t>(letter) > 0x7F) {
      refuse("an octal or named escape in a string");
    }
    return letter == '\n' ? std::string() : std::string{'\\', letter};
  }

  void read_string() {
    const std::string_view quote = take(1);
    std::string text;
    while (!accept(quote)) {
      require(!rest_.empty(), "a string does not end");
      text += accept("\\") ? read_escape() : std::string(take(1));
    }
    if (Value& last = tokens_.back().value; last.is(Value::Kind::text)) {  // 'a' 'b' is 'ab'
      last = Value::text(last.as_text() + text);
    } else {
      add(Token::constant, {}, Value::text(std::move(text)));
    }
  }

  std::string_view source_, rest_;
  int line_ = 1;
  std::vector<Token> tokens_;
};

}  // namespace

std::vector<Token> lex(std::string_view source) {
  std::string text = data::replace_every(data::replace_every(source, "\r\n", "\n"), "\r", "\n");
  if (text.ends_with('\n')) {
    text.pop_back();
  }
  return Lexer(text).run();
}

}  // namespace vitpar::chat
