#pragma once

// Seeded damage to the bytes of a file, or to the structure of its JSON.

#include <nlohmann/json.hpp>

#include <algorithm>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "vitpar/core/random.h"

namespace vitpar::test::mutation {

using Json = nlohmann::ordered_json;

class Dice {
 public:
  explicit Dice(uint64_t seed) : random_(seed, "mutation") {}

  size_t below(size_t limit) { return limit == 0 ? 0 : random_.bits(0, drawn_++) % limit; }
  bool one_in(size_t chances) { return below(chances) == 0; }
  template <typename Item>
  const Item& among(const std::vector<Item>& items) {
    return items[below(items.size())];
  }

 private:
  Random random_;
  uint64_t drawn_ = 0;
};

// clang-format off
inline const std::vector<std::string> kOddNumbers{
    "0", "1", "2", "3", "-1", "-0.0", "0.5", "255", "65536", "16777215", "1000000000", "2147483647",
    "2147483648", "-2147483649", "4294967296", "4611686018427387904", "9223372036854775807",
    "-9223372036854775808", "18446744073709551615", "1e30", "1e308", "1e-320", "1e999"};

inline const std::vector<std::string> kOddValues{
    "null", "true", "false", "[]", "{}", "[[]]", "[null]", "[1]", "[1,2,3,4,5]", "[-1,0]",
    R"("")", R"("a")", R"(" ")", R"("..")", R"("/")", R"("\u0000")", R"("\ud83d")", R"("(a*)*b[")",
    R"(["a"])", R"(["a","b"])", R"({"a":1})", R"({"type":"Sequence"})", "NaN", "Infinity"};

inline const std::vector<std::string> kStrayMarks{
    "'", "\"", ",", ":", ": ", " #", "\n", "\n  ", "\t", "\r", "[", "]", "{", "}", "(", ")", "- ",
    "? ", "&a ", "*a", "!", "|", ">", "%", "\n---\n", "\n...\n", "\\", "\\u", "//", "/*", "-",
    "\xFF", "\xC3", "\xEF\xBB\xBF", "\x04", std::string(1, '\0')};
// clang-format on

inline std::string odd_value(Dice& dice) {
  if (dice.one_in(50)) {  // deep enough to overflow the stack of whatever recurses
    constexpr size_t kDepth = 60000;
    return std::string(kDepth, '[') + std::string(kDepth, ']');
  }
  if (dice.one_in(50)) {
    return '"' + std::string(20000, 'a') + '"';
  }
  return dice.among(dice.one_in(2) ? kOddNumbers : kOddValues);
}

// Keeps the size, and so the structure of a binary file.
inline void overwrite_byte(std::string& bytes, Dice& dice) {
  if (!bytes.empty()) {
    char& byte = bytes[dice.below(bytes.size())];
    const size_t flipped = static_cast<uint8_t>(byte) ^ (size_t{1} << dice.below(8));
    byte = static_cast<char>(dice.one_in(2) ? flipped : dice.below(256));
  }
}

inline void mutate_bytes(std::string& bytes, Dice& dice) {
  constexpr std::string_view kDigits = "0123456789";
  const size_t at = dice.below(bytes.size());
  const size_t size = 1 + dice.below(dice.one_in(3) ? 100 : 4);
  const size_t line = bytes.rfind('\n', at) + 1;  // or 0
  const size_t line_size = std::min(bytes.find('\n', line), bytes.size()) + 1 - line;
  const size_t number = std::min(bytes.find_first_of(kDigits, at), bytes.size());
  switch (dice.below(10)) {
    case 0:
      bytes.resize(at);
      break;
    case 1:
      bytes.erase(at, size);
      break;
    case 2:
      bytes.insert(at, bytes.substr(dice.below(bytes.size()), size));
      break;
    case 3:
      bytes.insert(dice.one_in(5) ? bytes.size() : at, dice.among(kStrayMarks));
      break;
    case 4:
      bytes.erase(line, line_size);
      break;
    case 5:
      bytes.insert(line, dice.one_in(2) ? bytes.substr(line, line_size) : dice.among(kStrayMarks));
      break;
    case 6:
    case 7:
      bytes.replace(number, bytes.find_first_not_of(kDigits, number) - number, odd_value(dice));
      break;
    default:
      overwrite_byte(bytes, dice);
  }
}

// A member, reached by a walk from the root, so that a large vocabulary does not take every turn.
struct Member {
  Json* parent;
  Json::iterator place;
};

inline Member draw_member(Json& root, Dice& dice) {
  for (Json* parent = &root;;) {
    const auto place = std::next(parent->begin(), static_cast<int>(dice.below(parent->size())));
    if (!place->is_structured() || place->empty() || dice.one_in(4)) {
      return {parent, place};
    }
    parent = &*place;
  }
}

// Falls back on the bytes, once the text is no longer JSON.
inline void mutate_json(std::string& text, Dice& dice) {
  const bool is_shallow = text.find("[[[[[[[[") == std::string::npos;
  Json root = is_shallow ? Json::parse(text, nullptr, /*allow_exceptions=*/false) : Json();
  if (!root.is_structured() || root.empty() || dice.one_in(5)) {
    mutate_bytes(text, dice);
    return;
  }
  if (dice.one_in(100)) {
    text = odd_value(dice);
    return;
  }
  const Json other = *draw_member(root, dice).place;
  const auto [parent, place] = draw_member(root, dice);
  const std::string own = place->dump();
  const std::string key = parent->is_object() ? Json(place.key()).dump() + ":" : "";
  std::string spelled;  // in place of the value; it need not be JSON
  switch (dice.below(10)) {
    case 0:
      parent->erase(place);
      text = root.dump();
      return;
    case 1:
      spelled = own + "," + key + (dice.one_in(2) ? own : odd_value(dice));
      break;
    case 2:
      spelled = other.dump();
      break;
    case 3:
      spelled = place->is_boolean() ? Json(!place->get<bool>()).dump() : "[" + own + "]";
      break;
    case 4:
    case 5:
    case 6:  // of the same type, which gets furthest
      spelled = dice.among(kOddNumbers);
      spelled = place->is_string() ? '"' + spelled + '"' : spelled;
      break;
    default:
      spelled = odd_value(dice);
  }
  *place = "<the mutation>";
  text = root.dump();
  const std::string mark = Json("<the mutation>").dump();
  text.replace(text.find(mark), mark.size(), spelled);
}

}  // namespace vitpar::test::mutation
