// Reads tokenizer_config.json and the two older token files, with the precedence of transformers 5.

#include "tokenizer_arguments.h"

#include <set>

#include "io/json_fields.h"

namespace vitpar::data {
namespace {

// Validates a token early, so that the error can name the file that holds it.
nlohmann::json checked_token(const nlohmann::json& token) {
  flagged_token(token, false);
  return token;
}

// Model-specific special tokens, such as "image_token". Their order decides the ids of the tokens
// that are not yet in the vocabulary.
class OwnTokens {
 public:
  // Moves these tokens out of `options`, which has just received the keys of the file `text`.
  // transformers treats the tokens that tokenizer_config.json gives as strings as declared, like
  // the ones under extra_special_tokens.
  void take_from(nlohmann::json& options, const std::string& text, bool strings_are_declared) {
    for (const std::string& key : keys_in_order(options, text)) {
      const auto& value = options[key];
      if (key.ends_with("_token") && std::ranges::count(kTokenRoles, key) == 0 &&
          (value.is_string() || value.contains("content"))) {
        put(value.is_string() && strings_are_declared ? declared_ : others_, key, value);
        options.erase(key);
      }
    }
    if (const auto& extra = io::json_member(options, kExtraTokens); extra.is_object()) {
      for (const std::string& key : keys_in_order(extra, text)) {
        put(declared_, key, extra[key]);
      }
      options.erase(kExtraTokens);
    }
  }

  void give_to(TokenizerArguments& arguments) const {
    List all = others_;
    for (const auto& [key, token] : declared_) {
      put(all, key, token);
    }
    for (const auto& [key, token] : all) {
      arguments.own_tokens.push_back(token);
      arguments.own_token_names[key] = content_of_token(token);
    }
  }

 private:
  using List = std::vector<std::pair<std::string, nlohmann::json>>;

  static void put(List& list, const std::string& key, const nlohmann::json& token) {
    const auto known = std::ranges::find(list, key, &List::value_type::first);
    (known == list.end() ? list.emplace_back(key, nullptr) : *known).second = checked_token(token);
  }

  // Recovers the order of the keys from the file's text, since parsing has sorted them.
  static std::vector<std::string> keys_in_order(const nlohmann::json& object,
                                                const std::string& text) {
    std::multimap<size_t, std::string> by_place;
    for (const auto& item : object.items()) {
      by_place.emplace(text.rfind('"' + item.key() + '"'), item.key());
    }
    std::vector<std::string> keys;
    std::ranges::transform(by_place, std::back_inserter(keys),
                           [](const auto& entry) { return entry.second; });
    return keys;
  }

  List declared_, others_;
};

void check_token_options(const nlohmann::json& options) {
  for (const std::string_view role : kTokenRoles) {
    if (const auto& token = io::json_member(options, role); !token.is_null()) {
      checked_token(token);
    }
  }
  for (const char* key : {kExtraTokens, kOlderExtraTokens}) {
    std::ranges::for_each(io::json_list(options, key), checked_token);
  }
  for (const char* key :
       {"add_bos_token", "add_eos_token", "add_prefix_space", "legacy", "split_special_tokens"}) {
    io::json_field(options, key, false);
  }
  io::json_field<std::string>(options, "tokenizer_class", "");
}

// special_tokens_map.json and added_tokens.json, which count only without added_tokens_decoder.
void read_older_token_files(const TokenizerFolder& folder, OwnTokens& own,
                            TokenizerArguments& arguments) {
  auto& options = arguments.options;
  const std::string map = "special_tokens_map.json";
  io::reading_file(folder.path_of(map), [&] {
    const auto special = [](const nlohmann::json& token) {
      return token.contains("content") ? flagged_token(token, true) : token;
    };
    const auto entries = folder.read_object(map);
    for (const auto& [key, value] : entries.items()) {
      if (!value.is_array()) {
        options[key] = special(value);
        continue;
      }
      auto list = key == kExtraTokens ? io::json_list(options, key) : nlohmann::json::array();
      std::ranges::transform(value, std::back_inserter(list), special);
      options[key] = list;
    }
    own.take_from(options, entries.empty() ? "" : folder.read(map), false);
    check_token_options(options);
  });

  std::set<std::string> special;
  for (const std::string_view role : kTokenRoles) {
    if (const auto& token = io::json_member(options, role);
        !token.is_null() && !token.contains("__type")) {
      special.insert(content_of_token(token));
    }
  }
  std::ranges::transform(io::json_list(options, kExtraTokens),
                         std::inserter(special, special.end()), content_of_token);
  io::reading_file(folder.path_of("added_tokens.json"), [&] {
    const auto entries = folder.read_object("added_tokens.json");
    for (const auto& [content, id] : entries.items()) {
      arguments.added_tokens[io::json_as<int32_t>(id, "id of a token")] =
          flagged_token({{"content", content}}, special.contains(content));
    }
  });
}

}  // namespace

std::string content_of_token(const nlohmann::json& token) {
  return token.is_string() ? token.get<std::string>()
                           : io::json_field<std::string>(token, "content");
}

nlohmann::json flagged_token(const nlohmann::json& token, bool is_special) {
  const nlohmann::json flags = token.is_string() ? nlohmann::json{{"special", true}} : token;
  is_special = io::json_field(flags, "special", false) || is_special;
  return {{"content", content_of_token(token)},
          {"single_word", io::json_field(flags, "single_word", false)},
          {"lstrip", io::json_field(flags, "lstrip", false)},
          {"rstrip", io::json_field(flags, "rstrip", false)},
          {"normalized", io::json_field(flags, "normalized", !is_special)},
          {"special", is_special}};
}

TokenizerArguments read_tokenizer_arguments(const TokenizerFolder& folder) {
  TokenizerArguments arguments{folder.read_object(kTokenizerConfig)};
  auto& options = arguments.options;
  OwnTokens own;
  io::reading_file(folder.path_of(kTokenizerConfig), [&] {
    if (options.contains(kOlderExtraTokens) && io::json_member(options, kExtraTokens).empty()) {
      options[kExtraTokens] = options[kOlderExtraTokens];
      options.erase(kOlderExtraTokens);
    }
    own.take_from(options, options.empty() ? "" : folder.read(kTokenizerConfig), true);
    check_token_options(options);
    for (const auto& [id, token] : io::json_object(options, "added_tokens_decoder").items()) {
      const auto number = nlohmann::json::parse(id, nullptr, /*allow_exceptions=*/false);
      require(number.is_number_unsigned(), "a key of its added_tokens_decoder is not an id");
      arguments.added_tokens[io::json_as<int32_t>(number, "id of a token")] = checked_token(token);
    }
  });
  if (!options.contains("added_tokens_decoder")) {
    read_older_token_files(folder, own, arguments);
  }
  own.give_to(arguments);
  return arguments;
}

}  // namespace vitpar::data
