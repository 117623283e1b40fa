#pragma once

// Turns a row of a fine-tuning file into tokens, and marks those of its answers.

#include <algorithm>
#include <functional>
#include <optional>
#include <utility>
#include <vector>

#include "conversation.h"
#include "data/input_chunks.h"

namespace vitpar::chat {

inline constexpr int32_t kNoLabel = -100;  // as in transformers

// Tokens that attend to each other. A row gives one passage, or several if its chat template writes
// an earlier turn in another way once the conversation has gone on.
struct Passage {
  data::Tokenizer::Ids ids;
  std::vector<bool> is_trained;  // whether each token is a target; the last is, and the first not
  std::vector<std::pair<int32_t, int32_t>> other_labels;  // by position, where they are not the ids
  int32_t file = 0;
  int64_t line = 0;

  // The positions that it takes in a sample. Its last token is only a target.
  int64_t length() const { return std::ssize(ids) - 1; }
  int32_t label(int64_t position) const;
  int64_t targets() const { return std::ranges::count(is_trained, true); }

  // Keeps at most `length` positions, and nothing after the last target, which may leave no token.
  void cut(int64_t length);
};

struct Row {
  enum class Form : uint8_t { conversation, text, tokens };

  Form form = Form::tokens;
  std::vector<Passage> passages;
};

// Any thread may use an encoder.
class RowEncoder {
 public:
  // Without a tokenizer only rows of input_ids can be read. `open_template` is called when a row
  // first needs the template, so that other rows can do without one.
  RowEncoder(std::shared_ptr<const data::Tokenizer> tokenizer, int64_t vocab_size,
             std::optional<int64_t> eod, std::function<ChatTemplate()> open_template);

  // Throws an InputError that names the file and the line.
  Row operator()(const data::JsonLine& line) const;

  const std::shared_ptr<const data::Tokenizer>& tokenizer() const { return tokenizer_; }
  // The token that ends an assistant's turn, if the template has one.
  std::optional<int32_t> turn_end() const { return chat().ending.token; }
  // Returns an encoder that ends completions with another token.
  RowEncoder ending_with(std::optional<int64_t> eod) const {
    RowEncoder other = *this;
    other.eod_ = eod;
    return other;
  }

 private:
  struct Chat {
    ChatTemplate format;
    ChatTemplate::Ending ending;
  };
  struct LazyChat;
  const Chat& chat() const;

  Row encode(const data::JsonLine& line) const;
  Passage encode_text(const std::string& prompt, const std::string& completion) const;
  std::vector<Passage> encode_conversation(const Conversation& conversation) const;

  std::shared_ptr<const data::Tokenizer> tokenizer_;
  int64_t vocab_size_;
  std::optional<int64_t> eod_;
  std::shared_ptr<LazyChat> chat_;
};

}  // namespace vitpar::chat
