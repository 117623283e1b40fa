#pragma once

#include <nlohmann/json.hpp>

#include "vitpar/data/tokenizer.h"

namespace vitpar::data {

// `path` is for messages.
std::shared_ptr<const Tokenizer> open_byte_level_bpe(const std::string& path, std::string json);
std::shared_ptr<const Tokenizer> open_sentencepiece(const std::string& path);

// The letter, in UTF-8, that stands for each byte in a byte-level vocabulary.
const std::array<std::string, 256>& byte_letters();

// A tokenizer.json with GPT-2's pattern.
std::string gpt2_json(const nlohmann::json& vocabulary, const nlohmann::json& merges);

}  // namespace vitpar::data
