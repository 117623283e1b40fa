#pragma once

// The functions that open each kind of tokenizer, and their helpers. Each `path` is for messages.

#include <nlohmann/json.hpp>

#include <array>

#include "vitpar/data/tokenizer.h"

namespace vitpar::data {

// The key inside "model" for what a tokenizer.json cannot express: "eod" and
// "split_special_tokens". The `tokenizers` package ignores the key.
inline constexpr const char* kFolderFacts = "vitpar";

nlohmann::json parse_tokenizer_json(const std::string& path, std::string_view text);
std::shared_ptr<const Tokenizer> open_json_tokenizer(const std::string& path, std::string file);
std::shared_ptr<const Tokenizer> open_sentencepiece(const std::string& path, std::string file);

// Writes what `recorded_tokenizer` reads, once the token files are in place.
void record_tokenizer(const std::string& prefix, const Tokenizer& tokenizer,
                      std::optional<int64_t> eod);

// The character, in UTF-8, that stands for each byte in a byte-level vocabulary.
const std::array<std::string, 256>& byte_letters();
std::string to_byte_letters(std::string_view bytes);
// Returns nullopt if one of the characters stands for no byte.
std::optional<std::string> from_byte_letters(std::string_view letters);

// GPT-2's vocab.json and merges.txt, as the keys of a tokenizer.json hold them.
nlohmann::json parse_vocabulary(const std::string& path, std::string_view text);
nlohmann::json parse_merges(const std::string& path, const std::string& text,
                            const std::string& vocabulary_path, const nlohmann::json& vocabulary);

// A tokenizer.json with GPT-2's pattern.
std::string gpt2_json(const nlohmann::json& vocabulary, const nlohmann::json& merges);

}  // namespace vitpar::data
