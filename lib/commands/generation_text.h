#pragma once

// Turns a text's new tokens into characters as they come, and finds its stop strings.

#include <cstdint>
#include <string>
#include <vector>

#include "vitpar/data/tokenizer.h"

namespace vitpar::train {

struct StopStrings {
  // Each ends the text with the token that completes it, and stays there, as in transformers. It
  // may start in the prompt.
  std::vector<std::string> kept;
  std::vector<std::string> cut;  // each ends the text just before itself
};

class TextStream {
 public:
  // The text continues the tokens of `prompt`, which may be none. The tokenizer and the stop
  // strings must outlive the stream.
  TextStream(const data::Tokenizer& tokenizer, std::vector<int64_t> prompt,
             const StopStrings& stops);

  // Returns whether the token has completed a stop string, after which no token may follow.
  bool add(int64_t id);
  // Releases all that is held back, since no more tokens follow.
  void finish();

  // Returns the bytes that have become certain since the last call. Until `finish`, it holds back
  // an incomplete character and whatever may be the start of a string that is cut.
  std::string take();
  // Returns all the new text so far.
  std::string text() const { return text_.substr(start_); }

 private:
  const data::Tokenizer& tokenizer_;
  const StopStrings& stops_;
  // How a token is written depends on those before it, so a few are decoded again with it.
  std::vector<int64_t> recent_;
  size_t recent_bytes_;    // how much of their text is in `text_`
  std::string unsettled_;  // the rest of their text, which the next tokens may change
  std::string text_;       // starts with the prompt's
  size_t start_, taken_;
  bool is_finished_ = false;
};

}  // namespace vitpar::train
