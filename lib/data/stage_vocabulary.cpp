// A tokenizer model's vocabulary, and WordPiece and WordLevel, which only look words up in it.

#include <fmt/format.h>

#include "stages.h"

namespace vitpar::data::stages {

std::string model_type_of(const Json& model) {
  std::string implied = model.contains("max_input_chars_per_word") ? "WordPiece" : "WordLevel";
  implied = io::json_member(model, "vocab").is_array() ? "Unigram" : implied;
  return io::json_field<std::string>(model, "type", model.contains("merges") ? "BPE" : implied);
}

Vocabulary vocabulary_of(const Json& model) {
  Vocabulary vocabulary;
  if (const Json& entries = io::json_member(model, "vocab"); entries.is_array()) {
    for (int32_t id = 0; const Json& entry : entries) {
      vocabulary[io::json_as<std::pair<std::string, double>>(entry, "piece").first] = id++;
    }
  } else {
    for (const auto& [name, id] : io::json_object(model, "vocab").items()) {
      vocabulary[name] = io::json_as<int32_t>(id, "id of a token");
    }
  }
  require(!vocabulary.empty(), "its model has no vocab");
  return vocabulary;
}

int32_t required_id(const Vocabulary& vocabulary, const std::string& name) {
  const auto found = vocabulary.find(name);
  if (found == vocabulary.end()) {
    throw InputError(
        fmt::format("the tokenizer uses the token '{}', which is not in its vocabulary",
                    printable(name.substr(0, 80))));
  }
  return found->second;
}

Tokenizer::Ids fallback_ids(const Vocabulary& vocabulary, std::string_view text) {
  Tokenizer::Ids ids;
  for (const uint8_t byte : text) {
    const auto found = vocabulary.find(fallback_name(byte));
    if (found == vocabulary.end()) {
      return {};
    }
    ids.push_back(found->second);
  }
  return ids;
}

Model make_word_level(const Json& model, const Vocabulary& vocabulary) {
  return [&vocabulary, unknown = io::json_field<std::string>(model, "unk_token", "<unk>")](
             std::string_view word, Tokenizer::Ids& ids, Merges::Workspace&) {
    const auto found = vocabulary.find(std::string(word));
    ids.push_back(found != vocabulary.end() ? found->second : required_id(vocabulary, unknown));
  };
}

// Greedy longest-prefix matching. A word that cannot be matched in full becomes the unknown token.
Model make_word_piece(const Json& model, const Vocabulary& vocabulary) {
  const auto unknown = io::json_field<std::string>(model, "unk_token", "[UNK]");
  const auto prefix = io::json_field<std::string>(model, "continuing_subword_prefix", "##");
  const auto most_letters = io::json_field<int64_t>(model, "max_input_chars_per_word", 100);
  size_t longest = 0;
  for (const auto& [name, id] : vocabulary) {
    longest = std::max(longest, name.size());
  }
  return [=, &vocabulary](std::string_view word, Tokenizer::Ids& ids, Merges::Workspace&) {
    const size_t first = ids.size();
    bool is_known = std::ranges::count_if(word, [](char byte) { return (byte & 0xC0) != 0x80; }) <=
                    most_letters;
    while (is_known && !word.empty()) {
      std::string name = ids.size() == first ? "" : prefix;
      const size_t marked = name.size();
      name += word.substr(0, longest);
      while (name.size() > marked && !vocabulary.contains(name)) {
        name.pop_back();
      }
      is_known = name.size() > marked;
      if (is_known) {
        ids.push_back(vocabulary.at(name));
        word.remove_prefix(name.size() - marked);
      }
    }
    if (!is_known) {
      ids.resize(first);
      ids.push_back(required_id(vocabulary, unknown));
    }
  };
}

}  // namespace vitpar::data::stages
