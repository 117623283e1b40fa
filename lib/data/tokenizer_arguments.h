#pragma once

// The arguments that a Hugging Face folder's config files pass to its tokenizer class.

#include <array>

#include "tokenizer_folder.h"

namespace vitpar::data {

inline constexpr const char* kTokenizerConfig = "tokenizer_config.json";
inline constexpr const char* kExtraTokens = "extra_special_tokens";
inline constexpr const char* kOlderExtraTokens = "additional_special_tokens";
inline constexpr std::array<std::string_view, 7> kTokenRoles{
    "bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token"};

struct TokenizerArguments {
  nlohmann::json options;                  // those of tokenizer_config.json and the older files
  std::vector<nlohmann::json> own_tokens;  // model-specific special tokens, such as image_token
  std::map<std::string, std::string> own_token_names;  // their texts, by their keys in the files
  std::map<int64_t, nlohmann::json> added_tokens;
  // The tokens that the class puts before and after each text, whatever the files say.
  std::optional<std::array<nlohmann::json, 2>> around;
  bool resets_special = false;  // whether the class re-adds all special tokens without flags
};

TokenizerArguments read_tokenizer_arguments(const TokenizerFolder& folder);

// Returns the tokenizer.json that the class builds from the folder's vocabulary, before it adds
// tokens; null if there is no vocabulary. Fills in `arguments` with the class's defaults, and sets
// `source` to the path of the vocabulary's file.
nlohmann::json build_by_class(const TokenizerFolder& folder, const std::string& json_name,
                              TokenizerArguments& arguments, std::string& source);

// A special token is a string, or an object with flags.
std::string content_of_token(const nlohmann::json& token);
// The token as an object with every flag spelled out, as tokenizer.json has it.
nlohmann::json flagged_token(const nlohmann::json& token, bool is_special);

}  // namespace vitpar::data
