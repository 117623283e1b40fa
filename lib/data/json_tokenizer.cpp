// Runs a Hugging Face tokenizer.json: added tokens, normalizers, pre-tokenizers, a model, and the
// tokens that go around a text. Its truncation and padding are for batches, and are not applied.

#include "io/files.h"
#include "stage_added_tokens.h"
#include "stages.h"

namespace vitpar::data::stages {
namespace {

// The most ids that may have no token. Each takes an embedding row, so more would exhaust memory.
constexpr int64_t kMostUnusedIds = 1 << 20;

// Whether the step always starts a word at a lone space, or after a lone newline. That holds for
// every known pattern with this ending.
bool cuts_at_spaces(const Json& step) {
  const std::string type = type_of(step);
  return type == "ByteLevel"
             ? io::json_field(step, "use_regex", true)
             : type == "Split" && expression_of(step).ends_with(R"(|\s+(?!\S)|\s+)");
}

// Whether the step cuts the two sides of a space as it would cut each alone.
bool is_local(const Json& step) {
  static const Pattern kMayReachOver(R"([\s.^$]|\(\?|\\[^dp]|\\p(?!\{[LNMP]))");
  const std::string type = type_of(step);
  return type == "ByteLevel" || type == "Digits" ||
         (type == "Split" && io::json_member(step, "behavior") == "Isolated" &&
          (cuts_at_spaces(step) || !kMayReachOver.occurs_in(expression_of(step))));
}

class JsonTokenizer final : public Tokenizer {
 public:
  JsonTokenizer(const Json& file, std::string text) {
    info_ = {.type = "HFTokenizer", .file = std::move(text)};
    const Json& model = io::json_object(file, "model");
    const Json& facts = io::json_object(model, kFolderFacts);
    vocabulary_ = vocabulary_of(model);
    for (const auto& [name, id] : vocabulary_) {
      note_token(id, name);
    }
    info_.least_vocab_size = info_.vocab_size;
    const auto splits = steps_of(io::json_member(file, "pre_tokenizer"), "pretokenizers");
    const bool is_byte_level = !splits.empty() && type_of(splits.back()) == "ByteLevel";
    read_words(splits, model, is_byte_level);
    for (const Json& step : steps_of(io::json_member(file, "normalizer"), "normalizers")) {
      normalizers_.push_back(make_normalizer(step));
      can_cut_ = can_cut_ && type_of(step) == "NFC";
    }
    read_decoders(io::json_member(file, "decoder"), is_byte_level);
    for (const Json& token : io::json_list(file, "added_tokens")) {
      read_added_token(token, io::json_field(facts, "split_special_tokens", false));
    }
    for (const Json& step : steps_of(io::json_member(file, "post_processor"), "processors")) {
      read_post_processor(step);
    }
    read_eod(facts);
    require(info_.vocab_size <= std::ssize(names_) + kMostUnusedIds, "it has the id ",
            info_.vocab_size - 1, ", but only ", names_.size(), " tokens");
  }

  void append(std::string_view text, Ids& ids) const override {
    require_utf8(text);
    Merges::Workspace workspace;
    const auto words = [&](Piece piece) { append_words(piece, 0, ids, workspace); };
    raw_tokens_.split({text, true}, ids, [&](Piece piece) {
      std::string normalized;
      normalized_tokens_.split(normalize(piece, normalized), ids, words);
    });
  }

  size_t last_cut(std::string_view text) const override {
    const auto is_solid = [](Letter letter) {
      return letter.code >= 0 && !is_white_space(letter.code) && letter.code != '/';
    };
    for (size_t at = text.size(); can_cut_ && at-- > 1;) {
      if ((text[at] == ' ' || (text[at] == '\n' && !adds_space_)) && at + 1 < text.size() &&
          is_solid(last_letter(text.substr(0, at))) &&
          is_solid(first_letter(text.substr(at + 1)))) {
        return text[at] == ' ' ? at : at + 1;
      }
    }
    return 0;
  }

  std::string decode(std::span<const int64_t> ids) const override {
    std::vector<std::string> tokens;
    for (const int64_t id : ids) {
      const auto& names = shown_names_.contains(id) ? shown_names_ : names_;
      if (const auto found = names.find(id); found != names.end()) {
        tokens.push_back(found->second);
      }
    }
    for (const Decoder& decoder : decoders_) {
      decoder(tokens);
    }
    std::string text;
    for (size_t i = 0; i < tokens.size(); ++i) {
      text.append(i > 0 && decoders_.empty() ? " " : "").append(tokens[i]);
    }
    return text;
  }

  std::string name_of(int64_t id) const override {
    return names_.contains(id) ? names_.at(id) : "";
  }

  std::string to_json() const override {
    auto file = io::parse_json("the tokenizer", info_.file);
    return file["model"].erase(kFolderFacts) > 0 ? file.dump() : info_.file;
  }

 private:
  int32_t note_id(int32_t id) {
    require(id >= 0, "the id ", id, " is negative");
    info_.vocab_size = std::max(info_.vocab_size, int64_t{id} + 1);
    return id;
  }

  void note_token(int32_t id, const std::string& name) { names_[note_id(id)] = name; }

  void read_words(const std::vector<Json>& splits, const Json& model, bool is_byte_level) {
    const bool takes_bytes = is_byte_level && can_take_bytes(model);
    for (const Json& step : splits) {
      splits_.push_back(make_pre_tokenizer(step, takes_bytes && &step == &splits.back()));
    }
    const auto maps_bytes = [](const Json& step) { return type_of(step) == "ByteLevel"; };
    adds_space_ = is_byte_level && io::json_field(splits.back(), "add_prefix_space", true);
    can_cut_ = is_byte_level && std::ranges::count_if(splits, maps_bytes) == 1 &&
               std::ranges::any_of(splits, cuts_at_spaces) && std::ranges::all_of(splits, is_local);

    const std::string type = model_type_of(model);
    if (type == "BPE") {
      model_ = make_bpe(model, vocabulary_, takes_bytes);
    } else if (type == "Unigram") {
      model_ = make_unigram(model, vocabulary_);
    } else if (type == "WordPiece") {
      model_ = make_word_piece(model, vocabulary_);
    } else if (type == "WordLevel") {
      model_ = make_word_level(model, vocabulary_);
    } else {
      refuse_step("model", model);
    }
  }

  // A byte-level file that names no decoder would otherwise show the letters of its bytes.
  void read_decoders(const Json& stage, bool is_byte_level) {
    const Json implied{{"type", "ByteLevel"}};
    for (const Json& step :
         steps_of(stage.is_null() && is_byte_level ? implied : stage, "decoders")) {
      decoders_.push_back(make_decoder(step));
      decodes_bytes_ = decodes_bytes_ || type_of(step) == "ByteLevel";
    }
  }

  void read_added_token(const Json& entry, bool spells_special) {
    const auto content = io::json_field<std::string>(entry, "content");
    const AddedTokens::Token token{
        io::json_field<int32_t>(entry, "id"), io::json_field(entry, "lstrip", false),
        io::json_field(entry, "rstrip", false), io::json_field(entry, "single_word", false),
        spells_special && io::json_field(entry, "special", false)};
    note_token(token.id, content);
    std::string storage;
    const bool is_normalized = io::json_field(entry, "normalized", false);
    const std::string_view text = is_normalized ? normalize({content}, storage).text : content;
    (is_normalized ? normalized_tokens_ : raw_tokens_).add(text, token);
    // A new token is its own text, and not the bytes that its letters stand for.
    shown_names_[token.id] = decodes_bytes_ && !vocabulary_.contains(content)
                                 ? to_byte_letters(text)
                                 : std::string(text);
    const bool has_gap = content.find_first_of(" \n") != std::string::npos &&
                         content.find_first_not_of(" \n\t\r") != std::string::npos;
    can_cut_ = can_cut_ && !has_gap && !token.strips_left && !token.strips_right && !token.is_word;
  }

  void read_post_processor(const Json& step) {
    const std::string type = type_of(step);
    if (type == "RobertaProcessing" || type == "BertProcessing") {
      using NameAndId = std::pair<std::string, int32_t>;
      info_.prefix.push_back(note_id(io::json_field<NameAndId>(step, "cls").second));
      info_.suffix.push_back(note_id(io::json_field<NameAndId>(step, "sep").second));
    } else if (type == "TemplateProcessing") {
      Ids* side = &info_.prefix;
      for (const Json& item : io::json_list(step, "single")) {
        if (item.contains("Sequence")) {
          require(std::exchange(side, &info_.suffix) == &info_.prefix,
                  "its template repeats the text");
          continue;
        }
        const auto name = io::json_field<std::string>(io::json_object(item, "SpecialToken"), "id");
        const Json& token = io::json_object(io::json_object(step, "special_tokens"), name);
        for (const int32_t id : io::json_field<Ids>(token, "ids")) {
          side->push_back(note_id(id));
        }
      }
    } else if (type != "ByteLevel") {
      refuse_step("post_processor", step);
    }
  }

  // If no end-of-document token was recorded, looks for a token with one of the customary names.
  void read_eod(const Json& facts) {
    if (const auto id = io::json_field<int32_t>(facts, "eod", -1); id >= 0) {
      info_.eod = note_id(id);
      return;
    }
    for (const std::string_view custom : {"<eos>", "</s>", "<|end_of_text|>", "<|endoftext|>"}) {
      for (const auto& [id, name] : names_) {
        info_.eod = name == custom ? id : info_.eod;
      }
    }
  }

  // The result may refer to `storage`.
  Piece normalize(Piece piece, std::string& storage) const {
    for (const Normalizer& normalizer : normalizers_) {
      storage = normalizer(piece.text, piece.is_first);
      piece.text = storage;
    }
    return piece;
  }

  void append_words(Piece piece, size_t step, Ids& ids, Merges::Workspace& workspace) const {
    if (piece.text.empty()) {
      return;
    }
    if (step == splits_.size()) {
      model_(piece.text, ids, workspace);
    } else {
      splits_[step](piece, [&](Piece part) { append_words(part, step + 1, ids, workspace); });
    }
  }

  Vocabulary vocabulary_;
  std::unordered_map<int64_t, std::string> names_;        // including the added tokens
  std::unordered_map<int64_t, std::string> shown_names_;  // added tokens, as the decoders get them
  AddedTokens raw_tokens_, normalized_tokens_;
  std::vector<Normalizer> normalizers_;
  std::vector<PreTokenizer> splits_;
  Model model_;
  std::vector<Decoder> decoders_;
  bool decodes_bytes_ = false;
  bool adds_space_ = false;
  bool can_cut_ = false;
};

}  // namespace
}  // namespace vitpar::data::stages

namespace vitpar::data {

nlohmann::json parse_tokenizer_json(const std::string& path, std::string_view text) {
  auto json = io::parse_json(path, text);
  // A vocab.json may well have the token "model".
  require(json.contains("model") && json["model"].is_object(), "cannot use ", path,
          ": it is not a tokenizer.json; name one with --tokenizer-model, or for a vocab.json give "
          "--tokenizer-type GPT2BPETokenizer");
  return json;
}

std::shared_ptr<const Tokenizer> open_json_tokenizer(const std::string& path, std::string file) {
  const auto json = parse_tokenizer_json(path, file);
  return io::reading_file(
      path, [&] { return std::make_shared<stages::JsonTokenizer>(json, std::move(file)); });
}

}  // namespace vitpar::data
