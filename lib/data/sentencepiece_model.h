#pragma once

// Parses a SentencePiece model file, and derives the parts of a tokenizer.json from it. The
// SentencePiece library does not expose a model's algorithm or its normalization.

#include <nlohmann/json.hpp>

#include <string>
#include <vector>

namespace vitpar::data {

struct SentencePieceModel {
  enum Kind : uint8_t { kNormal = 1, kUnknown = 2, kControl = 3, kUserDefined = 4, kByte = 6 };
  struct Entry {
    std::string name;
    float score = 0;
    uint64_t kind = kNormal;
  };

  // If the bytes are not a SentencePiece model, `pieces` is empty.
  explicit SentencePieceModel(std::string_view bytes);

  nlohmann::json scored_pieces() const;    // a Unigram model's "vocab"
  nlohmann::json numbered_pieces() const;  // a BPE model's "vocab"
  // Each way to cut a piece into two others. With `only_normal` all three are ordinary pieces.
  nlohmann::json merges(bool by_score, bool only_normal) const;
  // The Precompiled normalizer, or null if the model has no normalization rules.
  nlohmann::json character_map() const;

  // A tokenizer.json that gives the same ids as the SentencePiece library.
  nlohmann::json as_the_library_reads_it() const;
  // The tokenizer.json that transformers builds for a class that has no conversion of its own.
  nlohmann::json as_transformers_reads_it(bool legacy) const;

  std::vector<Entry> pieces;
  uint64_t algorithm = 1;  // 1 is unigram, and 2 is BPE
  bool has_byte_fallback = false;
  int64_t unknown_id = 0;
  nlohmann::json named_tokens = nlohmann::json::object();  // bos_token, eos_token and unk_token
  std::string rules;                                       // the precompiled normalization rules
  bool adds_space = true;
  bool collapses_spaces = true;
  bool escapes_spaces = true;
};

}  // namespace vitpar::data
