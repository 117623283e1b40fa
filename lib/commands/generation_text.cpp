// Decodes a growing text at a cost per token that does not grow with the text.

#include "generation_text.h"

#include <algorithm>
#include <bit>
#include <string_view>
#include <utility>

namespace vitpar::train {
namespace {

constexpr int64_t kRecentTokens = 8;

// Returns how many bytes at the end are the start of a UTF-8 character that is not complete.
size_t incomplete_bytes(std::string_view text) {
  for (size_t count = 1; count <= std::min<size_t>(3, text.size()); ++count) {
    const auto ones = static_cast<size_t>(std::countl_one<uint8_t>(text[text.size() - count]));
    if (ones != 1) {  // a single one marks a continuation byte
      return ones > count && ones <= 4 ? count : 0;
    }
  }
  return 0;
}

// Returns how many bytes at the end may yet turn into a character. SentencePiece writes U+FFFD for
// each byte of an incomplete one.
size_t replaced_bytes(std::string_view text) {
  constexpr std::string_view kReplacement = "\uFFFD";
  const size_t size = text.size();
  for (int count = 0; count < 3 && text.ends_with(kReplacement); ++count) {
    text.remove_suffix(kReplacement.size());
  }
  return size - text.size();
}

// Returns the size of the longest end of `text` that starts `string`.
size_t started_bytes(std::string_view text, std::string_view string) {
  size_t size = std::min(text.size(), string.size());
  while (!text.ends_with(string.substr(0, size))) {
    --size;
  }
  return size;
}

}  // namespace

TextStream::TextStream(const data::Tokenizer& tokenizer, std::vector<int64_t> prompt,
                       const StopStrings& stops)
    : tokenizer_(tokenizer),
      stops_(stops),
      recent_(std::move(prompt)),
      text_(tokenizer.decode(recent_)) {
  recent_bytes_ = start_ = taken_ = text_.size();
}

bool TextStream::add(int64_t id) {
  if (std::ssize(recent_) >= 2 * kRecentTokens) {
    // Decoders treat the start of a text specially, so the tokens that stay must have some text.
    std::vector<int64_t> fewer(recent_.end() - kRecentTokens, recent_.end());
    if (const size_t bytes = tokenizer_.decode(fewer).size(); bytes > unsettled_.size()) {
      recent_ = std::move(fewer);
      recent_bytes_ = bytes - unsettled_.size();
    }
  }
  recent_.push_back(id);
  const std::string decoded = tokenizer_.decode(recent_);
  const size_t before = text_.size();
  const std::string_view fresh =
      std::string_view(decoded).substr(std::min(recent_bytes_, decoded.size()));
  const size_t settled = fresh.size() - replaced_bytes(fresh);
  text_ += fresh.substr(0, settled);
  unsettled_ = fresh.substr(settled);
  recent_bytes_ += settled;

  const auto find_new = [&](const std::string& string, size_t first) {
    return text_.find(string, std::max(before + 1, first + string.size()) - string.size());
  };
  size_t cut = std::string::npos;
  for (const std::string& string : stops_.cut) {
    cut = std::min(cut, find_new(string, start_));
  }
  if (cut != std::string::npos) {
    text_.resize(cut);
    unsettled_.clear();
    return true;
  }
  return std::ranges::any_of(stops_.kept, [&](const std::string& string) {
    return find_new(string, 0) != std::string::npos;
  });
}

void TextStream::finish() {
  text_ += std::exchange(unsettled_, "");
  is_finished_ = true;
}

std::string TextStream::take() {
  std::string_view waiting = std::string_view(text_).substr(taken_);
  if (!is_finished_) {
    size_t held = incomplete_bytes(waiting);
    for (const std::string& string : stops_.cut) {
      held = std::max(held, started_bytes(waiting, string));
    }
    waiting.remove_suffix(held);
  }
  taken_ += waiting.size();
  return std::string(waiting);
}

}  // namespace vitpar::train
