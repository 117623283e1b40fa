#pragma once

// The stages through which a tokenizer.json sends a text, as the `tokenizers` package defines them.
// Each `make_` function takes a step of the file, and throws an InputError if it cannot be used.

#include <c10/util/FunctionRef.h>
#include <fmt/format.h>

#include <functional>
#include <unordered_map>

#include "io/json_fields.h"
#include "merges.h"
#include "tokenizers.h"
#include "unicode.h"

namespace vitpar::data::stages {

using Json = nlohmann::json;

inline std::string type_of(const Json& step) { return io::json_field<std::string>(step, "type"); }

// The steps of a stage, which may be absent, one step, or a sequence with its steps under `list`.
inline std::vector<Json> steps_of(const Json& stage, std::string_view list) {
  if (stage.is_null() || type_of(stage) != "Sequence") {
    return std::vector<Json>(stage.is_null() ? 0 : 1, stage);
  }
  std::vector<Json> steps;
  for (const Json& item : io::json_list(stage, list)) {
    std::ranges::copy(steps_of(item, list), std::back_inserter(steps));
  }
  return steps;
}

[[noreturn]] inline void refuse_step(std::string_view stage, const Json& step) {
  throw InputError(fmt::format("its {} {} is of no kind that the tokenizers package has", stage,
                               io::json_excerpt(io::json_member(step, "type"))));
}

// The regular expression of a step's "pattern", which is a String or a Regex.
inline std::string expression_of(const Json& step) {
  const Json& pattern = io::json_object(step, "pattern");
  return pattern.contains("Regex")
             ? io::json_field<std::string>(pattern, "Regex")
             : escaped_for_pattern(io::json_field<std::string>(pattern, "String"));
}

// Whether Metaspace puts its mark before every piece, the text's first one, or none.
inline std::string prepend_scheme_of(const Json& step) {
  const auto scheme = io::json_field<std::string>(step, "prepend_scheme", "always");
  require(scheme == "always" || scheme == "first" || scheme == "never",
          "its prepend_scheme is not always, first or never");
  return io::json_field(step, "add_prefix_space", true) ? scheme : "never";
}

// The token that stands for a byte whose letter is not in the vocabulary, such as "<0x0A>".
inline std::string fallback_name(uint8_t byte) {
  constexpr std::string_view kDigits = "0123456789ABCDEF";
  return {'<', '0', 'x', kDigits[byte / 16], kDigits[byte % 16], '>'};
}

// A part of a text. `is_first` says whether it comes from the text's very first character.
struct Piece {
  std::string_view text;
  bool is_first = false;

  // `inner` lies within the text.
  Piece part(std::string_view inner) const {
    return {inner, is_first && inner.data() == text.data()};
  }
};

// Rewrites a text, and clears `is_first` if it drops the first character.
using Normalizer = std::function<std::string(std::string_view text, bool& is_first)>;
Normalizer make_normalizer(const Json& step);
Normalizer make_character_map(const Json& step);

// Cuts a piece into smaller ones, of which some may be empty.
using NextStage = c10::function_ref<void(Piece)>;
using PreTokenizer = std::function<void(Piece piece, NextStage next)>;
// With `leaves_bytes`, ByteLevel passes on raw bytes, and not their `byte_letters`.
PreTokenizer make_pre_tokenizer(const Json& step, bool leaves_bytes);

// A model's tokens by their names.
using Vocabulary = std::unordered_map<std::string, int32_t>;
Vocabulary vocabulary_of(const Json& model);
int32_t required_id(const Vocabulary& vocabulary, const std::string& name);
// The ids of a text's bytes, by `fallback_name`; none if one is missing.
Tokenizer::Ids fallback_ids(const Vocabulary& vocabulary, std::string_view text);

// Appends the ids of a non-empty word. A model keeps a reference to its vocabulary.
using Model = std::function<void(std::string_view word, Tokenizer::Ids& ids, Merges::Workspace&)>;
// Returns BPE, Unigram, WordPiece or WordLevel. The type is inferred if an older file omits it.
std::string model_type_of(const Json& model);
// Whether the model can take a word's raw bytes in place of their `byte_letters`, which is faster.
bool can_take_bytes(const Json& model);
Model make_bpe(const Json& model, const Vocabulary& vocabulary, bool takes_bytes);
Model make_unigram(const Json& model, const Vocabulary& vocabulary);
Model make_word_piece(const Json& model, const Vocabulary& vocabulary);
Model make_word_level(const Json& model, const Vocabulary& vocabulary);

// Rewrites the names of a text's tokens, which are joined at the end.
using Decoder = std::function<void(std::vector<std::string>& tokens)>;
Decoder make_decoder(const Json& step);

}  // namespace vitpar::data::stages
