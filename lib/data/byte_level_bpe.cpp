// The byte-level BPE tokenizers of Hugging Face's tokenizer.json, such as GPT-2's, GPT-NeoX's and
// Llama 3's.

#include <unordered_map>

#include "files.h"
#include "merges.h"
#include "tokenizers.h"
#include "unicode.h"
#include "vitpar/core/error.h"

namespace vitpar::data {
namespace {

constexpr const char* kGpt2Pattern =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";
constexpr int64_t kMostTokens = 1 << 24;

// The steps of a stage of the file, which may be absent, one step or a sequence.
std::vector<nlohmann::json> steps_of(const nlohmann::json& stage, const char* list) {
  if (stage.is_null()) {
    return {};
  }
  return stage.at("type") == "Sequence" ? stage.at(list).get<std::vector<nlohmann::json>>()
                                        : std::vector<nlohmann::json>(1, stage);
}

// Texts that become one token wherever they stand.
class AddedTokens {
 public:
  struct Token {
    std::string text;
    int32_t id = 0;
    bool strips_left = false;  // whether it swallows the white space on that side
    bool strips_right = false;
  };

  void add(Token token) {
    auto& list = by_first_byte_[static_cast<uint8_t>(token.text.at(0))];
    list.insert(
        std::ranges::find_if(
            list, [&](const Token& other) { return other.text.size() < token.text.size(); }),
        token);
  }

  // Appends the leftmost longest ones, and calls `plain` for what lies between them.
  template <typename Plain>
  void split(std::string_view text, Tokenizer::Ids& ids, const Plain& plain) const {
    for (size_t at = 0; at < text.size();) {
      const auto& list = by_first_byte_[static_cast<uint8_t>(text[at])];
      const auto token = std::ranges::find_if(list, [&](const Token& candidate) {
        return text.substr(at).starts_with(candidate.text);
      });
      if (token == list.end()) {
        ++at;
        continue;
      }
      std::string_view before = text.substr(0, at);
      while (token->strips_left && !before.empty() && is_white_space(last_letter(before).code)) {
        before.remove_suffix(last_letter(before).size);
      }
      plain(before);
      ids.push_back(token->id);
      text.remove_prefix(std::exchange(at, 0) + token->text.size());
      while (token->strips_right && !text.empty() && is_white_space(first_letter(text).code)) {
        text.remove_prefix(first_letter(text).size);
      }
    }
    plain(text);
  }

 private:
  std::array<std::vector<Token>, 256> by_first_byte_;  // longest first
};

class ByteLevelBpe final : public Tokenizer {
 public:
  ByteLevelBpe(const nlohmann::json& file, std::string text) {
    info_ = {.type = "HFTokenizer", .file = std::move(text)};
    const auto& model = file.at("model");
    const std::string kind = model.value("type", model.contains("merges") ? "BPE" : "unnamed");
    require(kind == "BPE", "it is a ", kind, " tokenizer", kOnlyByteLevel);
    read_splits(file.value("pre_tokenizer", nlohmann::json()));
    for (const auto& step : steps_of(file.value("normalizer", nlohmann::json()), "normalizers")) {
      require(step.at("type") == "NFC", "it has the normalizer ", step.at("type"),
              ", and only NFC is supported");
      composes_ = true;
    }
    read_model(model);
    for (const auto& token : file.value("added_tokens", nlohmann::json::array())) {
      read_added_token(token);
    }
    for (const auto& step :
         steps_of(file.value("post_processor", nlohmann::json()), "processors")) {
      read_frame(step);
    }
    info_.vocab_size = std::ssize(texts_);
    for (const char* name : {"<eos>", "</s>", "<|end_of_text|>", "<|endoftext|>"}) {
      info_.eod = ids_.contains(name) ? ids_.at(name) : info_.eod;
    }
  }

  void append(std::string_view text, Ids& ids) const override {
    require_utf8(text);
    Merges::Workspace workspace;
    const auto words = [&](std::string_view part) { append_words(part, 0, ids, workspace); };
    raw_tokens_.split(text, ids, [&](std::string_view part) {
      normalised_tokens_.split(composes_ ? std::string_view(to_nfc(part)) : part, ids, words);
    });
  }

  // The patterns in use all start a word at a space, or after a line end, that stands alone.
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
    std::string text;
    for (const int64_t id : ids) {
      text += id >= 0 && id < std::ssize(texts_) ? texts_[id] : "";
    }
    return text;
  }

  std::string to_json() const override { return info_.file; }

 private:
  static constexpr const char* kOnlyByteLevel =
      ", and HFTokenizer takes byte-level BPE only; for a model that has a SentencePiece file, use "
      "GPTSentencePieceTokenizer";

  struct Split {
    std::optional<Pattern> pattern;
    bool adds_space = false;
  };

  void read_splits(const nlohmann::json& stage) {
    const auto steps = steps_of(stage, "pretokenizers");
    require(!steps.empty() && steps.back().at("type") == "ByteLevel", "it is a BPE over letters (",
            steps.empty() ? "no pre-tokenizer" : steps.back().at("type").get<std::string>(), ")",
            kOnlyByteLevel);
    for (const auto& step : steps) {
      Split& split = splits_.emplace_back();
      if (step.at("type") == "ByteLevel") {
        adds_space_ = split.adds_space = step.value("add_prefix_space", true);
        if (step.value("use_regex", true)) {
          split.pattern.emplace(kGpt2Pattern);
        }
      } else if (step.at("type") == "Digits") {
        split.pattern.emplace(step.value("individual_digits", false) ? "\\p{N}" : "\\p{N}+");
      } else {
        require(step.at("type") == "Split" && step.at("behavior") == "Isolated" &&
                    step.at("pattern").contains("Regex"),
                "its pre-tokenizer ", step.dump(), " is not supported");
        split.pattern.emplace(step.at("pattern").at("Regex"));
      }
    }
    can_cut_ = std::ranges::any_of(steps, [](const nlohmann::json& step) {
      return step.at("type") == "ByteLevel" ? step.value("use_regex", true)
                                            : step.dump().find("s+(?!") != std::string::npos;
    });
  }

  void note_token(const std::string& name, int64_t id, std::string bytes) {
    require(id >= 0 && id < kMostTokens, "the id ", id, " is not from 0 to ", kMostTokens - 1);
    texts_.resize(std::max<size_t>(texts_.size(), id + 1));
    texts_[id] = std::move(bytes);
    ids_[name] = static_cast<int32_t>(id);
  }

  void read_model(const nlohmann::json& model) {
    for (const char* key : {"dropout", "continuing_subword_prefix", "end_of_word_suffix"}) {
      const auto value = model.value(key, nlohmann::json());
      require(value.is_null() || value.dump() == R"("")" || value == 0, "its ", key,
              " is not supported");
    }
    std::unordered_map<std::string_view, char> bytes;
    for (size_t byte = 0; byte < byte_letters().size(); ++byte) {
      bytes[byte_letters()[byte]] = static_cast<char>(byte);
    }
    for (const auto& [name, id] : model.at("vocab").items()) {
      std::string text;
      for (std::string_view rest = name; !rest.empty();) {
        const std::string_view letter = rest.substr(0, first_letter(rest).size);
        text += bytes.contains(letter) ? std::string_view(&bytes.at(letter), 1) : letter;
        rest.remove_prefix(letter.size());
      }
      if (model.value("ignore_merges", false)) {
        whole_words_[text] = id;
      }
      note_token(name, id, std::move(text));
    }
    const auto unknown = model.value("unk_token", nlohmann::json());
    for (size_t byte = 0; byte < byte_ids_.size(); ++byte) {
      const auto found = ids_.find(byte_letters()[byte]);
      const int32_t otherwise = unknown.is_string() ? id_of(unknown) : -1;
      byte_ids_[byte] = found != ids_.end() ? found->second : otherwise;
    }
    for (const auto& merge : model.at("merges")) {
      const std::string pair = merge.is_string() ? merge.get<std::string>() : "";
      const size_t space = pair.find(' ');
      const auto left = merge.is_string() ? pair.substr(0, space) : merge.at(0).get<std::string>();
      const auto right =
          merge.is_string() ? pair.substr(space + 1) : merge.at(1).get<std::string>();
      merges_.add(id_of(left), id_of(right), id_of(left + right));
    }
  }

  int32_t id_of(const std::string& name) const {
    const auto found = ids_.find(name);
    require(found != ids_.end(), "it uses the token '", name, "', which is not in its vocabulary");
    return found->second;
  }

  void read_added_token(const nlohmann::json& token) {
    const std::string text = token.at("content");
    require(!text.empty() && !token.value("single_word", false), "its added token '", text,
            "' is empty or matches single words only, which is not supported");
    note_token(text, token.at("id"), text);
    const AddedTokens::Token added{text, token.at("id"), token.value("lstrip", false),
                                   token.value("rstrip", false)};
    (token.value("normalized", false) ? normalised_tokens_ : raw_tokens_).add(added);
    const bool has_gap = text.find_first_of(" \n") != std::string::npos &&
                         text.find_first_not_of(" \n\t\r") != std::string::npos;
    can_cut_ = can_cut_ && !has_gap && !added.strips_left && !added.strips_right;
  }

  void read_frame(const nlohmann::json& step) {
    if (step.at("type") == "RobertaProcessing") {
      info_.prefix.push_back(step.at("cls").at(1));
      info_.suffix.push_back(step.at("sep").at(1));
    } else if (step.at("type") == "TemplateProcessing") {
      Ids* side = &info_.prefix;
      for (const auto& item : step.at("single")) {
        if (item.contains("Sequence")) {
          side = &info_.suffix;
        } else {
          const std::string name = item.at("SpecialToken").at("id");
          std::ranges::copy(step.at("special_tokens").at(name).at("ids").get<Ids>(),
                            std::back_inserter(*side));
        }
      }
    } else {
      require(step.at("type") == "ByteLevel", "its post-processor ", step.at("type"),
              " is not supported");
    }
  }

  void append_words(std::string_view text, size_t step, Ids& ids,
                    Merges::Workspace& workspace) const {
    if (text.empty()) {
      return;
    }
    if (step == splits_.size()) {
      append_word(text, ids, workspace);
      return;
    }
    const Split& split = splits_[step];
    const std::string spaced = split.adds_space && text[0] != ' ' ? concat(' ', text) : "";
    text = spaced.empty() ? text : spaced;
    const auto next = [&](std::string_view part) { append_words(part, step + 1, ids, workspace); };
    split.pattern ? split.pattern->split(text, next) : next(text);
  }

  void append_word(std::string_view word, Ids& ids, Merges::Workspace& workspace) const {
    if (!whole_words_.empty()) {
      if (const auto found = whole_words_.find(std::string(word)); found != whole_words_.end()) {
        ids.push_back(found->second);
        return;
      }
    }
    const size_t first = ids.size();
    for (const uint8_t byte : word) {
      if (byte_ids_[byte] >= 0) {
        ids.push_back(byte_ids_[byte]);
      }
    }
    merges_.apply(ids, first, workspace);
  }

  AddedTokens raw_tokens_, normalised_tokens_;
  bool composes_ = false;  // NFC
  bool adds_space_ = false;
  bool can_cut_ = false;
  std::vector<Split> splits_;
  std::unordered_map<std::string, int32_t> ids_;          // by name
  std::unordered_map<std::string, int32_t> whole_words_;  // by bytes, if those skip the merges
  std::vector<std::string> texts_;                        // by id
  std::array<int32_t, 256> byte_ids_{};
  Merges merges_;
};

}  // namespace

std::shared_ptr<const Tokenizer> open_byte_level_bpe(const std::string& path, std::string json) {
  const auto file = parse_json(path, json);
  try {
    require(file.contains("model"),
            "it is not a tokenizer.json; a vocab.json needs --tokenizer-type GPT2BPETokenizer");
    return std::make_shared<ByteLevelBpe>(file, std::move(json));
  } catch (const std::exception& cause) {
    throw InputError(concat("cannot use the tokenizer ", path, ": ", cause.what()));
  }
}

}  // namespace vitpar::data
