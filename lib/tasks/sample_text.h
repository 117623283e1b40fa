#pragma once

// Turns a prompt into tokens, and what a model has added back into text.

#include "vitpar/data/tokenizer.h"
#include "vitpar/models/generate.h"

namespace vitpar::tasks {

// A prompt with no tokens of its own, such as white space to SentencePiece, starts a document.
inline std::vector<int64_t> encode_prompt(const data::Tokenizer& tokenizer,
                                          const std::string& prompt, int64_t vocab_size,
                                          std::optional<int64_t> start = {}) {
  data::Tokenizer::Ids ids = tokenizer.info().prefix;
  tokenizer.append(prompt, ids);
  if (ids.empty()) {
    ids.push_back(static_cast<int32_t>(start.value_or(tokenizer.info().eod.value_or(0))));
  }
  require(std::ranges::max(ids) < vocab_size, "the prompt has the token ", std::ranges::max(ids),
          ", which is not below the vocabulary size ", vocab_size);
  return {ids.begin(), ids.end()};
}

// The prompt and what the model has added to it. A young model emits any byte, so it is made
// printable.
inline std::string continued_text(const data::Tokenizer& tokenizer, const std::string& prompt,
                                  std::vector<int64_t> ids, std::span<const int64_t> added) {
  const size_t known = tokenizer.decode(ids).size();
  ids.insert(ids.end(), added.begin(), added.end());
  const std::string text = tokenizer.decode(ids);
  return data::printable(prompt + text.substr(std::min(known, text.size())));
}

}  // namespace vitpar::tasks
