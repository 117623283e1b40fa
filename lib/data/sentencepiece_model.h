#pragma once

#include <nlohmann/json.hpp>

#include <string>
#include <vector>

namespace vitpar::data {

// What a SentencePiece model's file says, and the parts of a tokenizer.json that follow from it.
// The library does not tell a model's kind or its normalization.
struct SentencePieceModel {
  enum Kind : uint8_t { kNormal = 1, kUnknown = 2, kControl = 3, kUserDefined = 4, kByte = 6 };
  struct Entry {
    std::string name;
    float score = 0;
    uint64_t kind = kNormal;
  };

  // Bytes that are no such model give one without pieces.
  explicit SentencePieceModel(std::string_view bytes);

  nlohmann::json scored_pieces() const;    // a Unigram model's "vocab"
  nlohmann::json numbered_pieces() const;  // a BPE model's
  // Each way to cut a piece into two others. With `only_normal` all three are ordinary pieces.
  nlohmann::json merges(bool by_score, bool only_normal) const;
  // The normalizer Precompiled, or null.
  nlohmann::json character_map() const;

  // A tokenizer.json with the ids of SentencePiece's library.
  nlohmann::json as_the_library_reads_it() const;
  // The one that transformers makes where no class has its own way.
  nlohmann::json as_transformers_reads_it(bool legacy) const;

  std::vector<Entry> pieces;
  uint64_t algorithm = 1;  // 1 is unigram, and 2 is BPE
  bool has_byte_fallback = false;
  int64_t unknown_id = 0;
  nlohmann::json named_tokens = nlohmann::json::object();  // bos_token, eos_token and unk_token
  std::string rules;                                       // of its normalization
  bool adds_space = true;
  bool collapses_spaces = true;
  bool escapes_spaces = true;
};

}  // namespace vitpar::data
