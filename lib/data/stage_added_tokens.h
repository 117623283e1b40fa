#pragma once

// The first stage of a tokenizer.json, which finds the added tokens in a text.

#include <fmt/format.h>

#include "prefix_tree.h"
#include "stages.h"

namespace vitpar::data::stages {

// Strings that always become a single token, wherever they occur.
class AddedTokens {
 public:
  struct Token {
    int32_t id = 0;
    bool strips_left = false;  // whether it swallows the white space on that side
    bool strips_right = false;
    bool is_word = false;     // whether it must not touch a letter
    bool is_spelled = false;  // whether it is tokenized as ordinary text instead
  };

  void add(std::string_view text, const Token& token) {
    if (text.empty()) {
      return;
    }
    starts_[static_cast<uint8_t>(text[0])] = true;
    texts_.insert(text, static_cast<int32_t>(tokens_.size()));
    tokens_.push_back(token);
  }

  // Appends the ids of the leftmost longest matches, and calls `plain` for the text between them.
  void split(Piece piece, Tokenizer::Ids& ids, NextStage plain) const {
    const std::string_view text = piece.text;
    size_t done = 0;
    for (size_t start = 0, end = 0; !tokens_.empty() && start < text.size(); start = end) {
      end = start + 1;
      const Token* token = nullptr;
      if (starts_[static_cast<uint8_t>(text[start])]) {
        texts_.for_each_prefix(text.substr(start), [&](size_t size, int32_t index) {
          end = start + size;
          token = &tokens_[index];
        });
      }
      if (token == nullptr || token->is_spelled ||
          (token->is_word && touches_word(text.substr(0, start), text.substr(end)))) {
        continue;
      }
      std::string_view before = text.substr(done, std::max(start, done) - done);
      before.remove_suffix(token->strips_left ? trailing_space(before) : 0);
      plain(piece.part(before));
      ids.push_back(token->id);
      done = end + (token->strips_right ? leading_space(text.substr(end)) : 0);
    }
    plain(piece.part(text.substr(done)));
  }

 private:
  static bool touches_word(std::string_view before, std::string_view after) {
    static const Pattern kWord(fmt::format("[{}]", kWordLetters));
    return (!before.empty() &&
            kWord.occurs_in(before.substr(before.size() - last_letter(before).size))) ||
           (!after.empty() && kWord.occurs_in(after.substr(0, first_letter(after).size)));
  }

  std::array<bool, 256> starts_{};  // whether a token starts with that byte
  PrefixTree texts_;
  std::vector<Token> tokens_;
};

}  // namespace vitpar::data::stages
