#pragma once

// The interface to a file of tokens, which is a .idx and .bin pair or a plain text.

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstring>
#include <memory>
#include <string>

#include "vitpar/core/span.h"
#include "vitpar/data/tokenizer.h"

namespace vitpar::data {

// Mixes the bits of a number. A fingerprint that is a sum of these can be computed in parallel.
constexpr uint64_t scramble(uint64_t value) {
  value = (value ^ (value >> 31)) * 0x9E3779B97F4A7C15;
  return (value ^ (value >> 29)) * 0xBF58476D1CE4E5B9;
}

inline uint64_t fingerprint_of(std::string_view bytes, uint64_t start = 0) {
  for (const uint8_t byte : bytes) {
    start = scramble(start + byte + 1);
  }
  return start;
}

// Returns what `TokenFile::extreme_id` does, for `count` ids of type T that need not be aligned.
template <typename T>
int64_t extreme_among(const void* ids, int64_t count) {
  using Bits = std::make_unsigned_t<T>;  // in which a negative id is the largest of all
  const auto larger = [&](Bits largest, int64_t index) {
    Bits id = 0;
    std::memcpy(&id, static_cast<const char*>(ids) + index * sizeof(T), sizeof(T));
    return std::max(largest, id);
  };
  // Four maxima side by side are twice as fast as one.
  std::array<Bits, 4> largest{};
  const int64_t quarter = count / 4;
  for (int64_t i = 0; i < quarter; ++i) {
    for (int part = 0; part < 4; ++part) {
      largest[part] = larger(largest[part], part * quarter + i);
    }
  }
  for (int64_t i = 4 * quarter; i < count; ++i) {
    largest[0] = larger(largest[0], i);
  }
  return static_cast<T>(std::ranges::max(largest));
}

// One stream of token ids, cut into documents, in some format on disk.
class TokenFile {
 public:
  virtual ~TokenFile() = default;

  virtual int64_t documents() const = 0;
  // The position of a document's first token. start(documents()) is the end of the stream.
  virtual int64_t start(int64_t document) const = 0;
  // A hash of all the documents' lengths.
  virtual uint64_t shape_fingerprint() const = 0;
  // Writes the ids at `positions` as they are stored, unchecked.
  virtual void copy(Span positions, int64_t* out) const = 0;
  // The largest id at `positions`, or a negative one if there is any.
  virtual int64_t extreme_id(Span positions) const = 0;
  // Describes a position for messages, with the file's name.
  virtual std::string locate(int64_t position) const = 0;
  virtual std::string format() const = 0;
  virtual bool is_in_memory() const { return false; }

  int64_t tokens() const { return start(documents()); }
};

// The prefix of the .idx and .bin files that `path` names, or nothing if it names a text.
std::optional<std::string> indexed_prefix(const std::string& path);

// Opens token files or a text. A text is one document, and is read as bytes if `tokenizer` is null.
std::shared_ptr<const TokenFile> open_token_file(const std::string& path,
                                                 const std::shared_ptr<const Tokenizer>& tokenizer);

// Megatron-LM's `prefix`.idx and `prefix`.bin, checked against each other. Each of their sequences
// counts as a document.
std::shared_ptr<const TokenFile> open_indexed_file(const std::string& prefix);

// Decides by the file's name or, if the name does not say, by how the text starts.
bool is_json_lines(const std::string& path, std::string_view text);

// Throws, naming the line, if a text is not UTF-8, unless the tokenizer takes any bytes.
void require_text_encoding(const Tokenizer& tokenizer, const std::string& path,
                           std::string_view text, int64_t first_line = 1);

}  // namespace vitpar::data
