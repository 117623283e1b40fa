// The Precompiled normalizer: SentencePiece's table of replacements.

#include <utf8proc.h>

#include <cstring>

#include "base64.h"
#include "stages.h"

namespace vitpar::data::stages {
namespace {

// SentencePiece's own library applies the longest rule at each position. The `tokenizers` package
// applies the shortest to a whole grapheme, which gives other ids, so the table is read here.
// The table holds the size of a double-array trie, the trie, and the zero-terminated replacements.
class CharacterMap {
 public:
  explicit CharacterMap(std::string_view bytes) {
    if (bytes.empty()) {
      return;
    }
    uint32_t size = 0;
    std::memcpy(&size, bytes.data(), std::min(sizeof(size), bytes.size()));
    require(size >= 4 && size_t{4} + size <= bytes.size(), "its precompiled_charsmap is cut short");
    units_.resize(size / 4);
    std::memcpy(units_.data(), &bytes[4], 4 * units_.size());
    replacements_ = bytes.substr(size_t{4} + size);
    require(find_invalid_utf8(replacements_) == std::string::npos,
            "its precompiled_charsmap is damaged");
  }

  std::string operator()(std::string_view text, bool& /*is_first*/) const {
    std::string result;
    while (!text.empty()) {
      std::string_view grapheme = text.substr(0, first_grapheme_size(text));
      text.remove_prefix(grapheme.size());
      if (const auto whole = grapheme.size() < 6 ? find(grapheme) : std::nullopt) {
        result += *whole;
        continue;
      }
      while (!grapheme.empty()) {
        const std::string_view letter = grapheme.substr(0, first_letter(grapheme).size);
        result += find(letter).value_or(letter);
        grapheme.remove_prefix(letter.size());
      }
    }
    return result;
  }

 private:
  static size_t first_grapheme_size(std::string_view text) {
    Letter letter = first_letter(text);
    size_t size = letter.size;
    for (int32_t state = 0; size < text.size(); size += letter.size) {
      const int32_t before = std::exchange(letter, first_letter(text.substr(size))).code;
      if (utf8proc_grapheme_break_stateful(before, letter.code, &state)) {
        break;
      }
    }
    return size;
  }

  uint32_t unit(size_t place) const { return place < units_.size() ? units_[place] : 0; }

  // The replacement of the shortest rule that the text starts with.
  std::optional<std::string_view> find(std::string_view text) const {
    const auto offset = [](uint32_t bits) { return (bits >> 10) << ((bits & 0x200) >> 6); };
    size_t place = offset(unit(0));
    for (const uint8_t byte : text) {
      const uint32_t bits = unit(place ^ byte);
      if (byte == 0 || (bits & 0x800000FF) != byte) {
        break;
      }
      place ^= byte ^ offset(bits);
      if ((bits & 0x100) != 0) {
        const size_t start = unit(place) & 0x7FFFFFFF;
        require(start < replacements_.size() && (replacements_[start] & 0xC0) != 0x80,
                "the tokenizer's precompiled_charsmap is damaged");
        return &replacements_[start];
      }
    }
    return std::nullopt;
  }

  std::vector<uint32_t> units_;
  std::string replacements_;
};

}  // namespace

Normalizer make_character_map(const Json& step) {
  const auto bytes = from_base64(io::json_field<std::string>(step, "precompiled_charsmap", ""));
  require(bytes.has_value(), "its precompiled_charsmap is not base64");
  return CharacterMap(*bytes);
}

}  // namespace vitpar::data::stages
