// The BPE model of a tokenizer.json. BPE dropout is not applied: a text always has the same ids.

#include "stages.h"

namespace vitpar::data::stages {
namespace {

class Bpe {
 public:
  Bpe(const Json& model, const Vocabulary& vocabulary, bool takes_bytes)
      : vocabulary_(&vocabulary),
        prefix_(io::json_field<std::string>(model, "continuing_subword_prefix", "")),
        suffix_(io::json_field<std::string>(model, "end_of_word_suffix", "")),
        has_fallback_(io::json_field(model, "byte_fallback", false)),
        fuses_unknown_(io::json_field(model, "fuse_unk", false)),
        takes_bytes_(takes_bytes) {
    if (!io::json_member(model, "unk_token").is_null()) {
      unknown_ = io::json_field<std::string>(model, "unk_token");
    }
    if (io::json_field(model, "ignore_merges", false)) {
      for (const auto& [name, id] : vocabulary) {
        if (const auto word = takes_bytes ? from_byte_letters(name) : std::optional(name)) {
          whole_words_[*word] = id;
        }
      }
    }
    for (size_t byte = 0; byte < byte_ids_.size(); ++byte) {
      const auto found = vocabulary.find(byte_letters()[byte]);
      byte_ids_[byte] = found != vocabulary.end() ? found->second : -1;
    }
    for (const Json& merge : io::json_list(model, "merges")) {
      const auto [left, right] = halves_of(merge);
      const std::string whole = left + right.substr(std::min(prefix_.size(), right.size()));
      merges_.add(required_id(vocabulary, left), required_id(vocabulary, right),
                  required_id(vocabulary, whole));
    }
  }

  void operator()(std::string_view word, Tokenizer::Ids& ids, Merges::Workspace& workspace) const {
    if (!whole_words_.empty()) {
      if (const auto found = whole_words_.find(std::string(word)); found != whole_words_.end()) {
        ids.push_back(found->second);
        return;
      }
    }
    const size_t first = ids.size();
    takes_bytes_ ? append_bytes(word, ids) : append_letters(word, ids);
    merges_.apply(ids, first, workspace);
  }

 private:
  static std::pair<std::string, std::string> halves_of(const Json& merge) {
    if (!merge.is_string()) {
      return io::json_as<std::pair<std::string, std::string>>(merge, "merge");
    }
    const auto& text = merge.get_ref<const std::string&>();
    const size_t space = text.find(' ');
    return {text.substr(0, space), text.substr(space + 1)};
  }

  void append_bytes(std::string_view word, Tokenizer::Ids& ids) const {
    for (const uint8_t byte : word) {
      if (byte_ids_[byte] >= 0) {
        ids.push_back(byte_ids_[byte]);
      } else if (unknown_) {
        ids.push_back(required_id(*vocabulary_, *unknown_));
      }
    }
  }

  // As in `tokenizers`, a pending unknown token is emitted only at the next known character.
  void append_letters(std::string_view word, Tokenizer::Ids& ids) const {
    bool owes_unknown = false;
    const auto settle = [&] {
      if (std::exchange(owes_unknown, false)) {
        ids.push_back(required_id(*vocabulary_, *unknown_));
      }
    };
    std::string name;
    for (size_t at = 0, size = 0; at < word.size(); at += size) {
      size = first_letter(word.substr(at)).size;
      name.assign(prefix_, 0, at == 0 ? 0 : prefix_.size()).append(word.substr(at, size));
      name.append(suffix_, 0, at + size == word.size() ? suffix_.size() : 0);
      if (const auto found = vocabulary_->find(name); found != vocabulary_->end()) {
        settle();
        ids.push_back(found->second);
        continue;
      }
      const auto bytes = has_fallback_ ? fallback_ids(*vocabulary_, name) : Tokenizer::Ids();
      ids.insert(ids.end(), bytes.begin(), bytes.end());
      if (bytes.empty() && unknown_) {
        if (!fuses_unknown_) {
          settle();
        }
        owes_unknown = true;
      }
    }
    settle();
  }

  const Vocabulary* vocabulary_;
  std::string prefix_, suffix_;  // for characters after a word's first, and for its last
  bool has_fallback_, fuses_unknown_, takes_bytes_;
  std::optional<std::string> unknown_;  // without it, unknown letters are dropped
  Vocabulary whole_words_;              // empty unless "ignore_merges" is set
  std::array<int32_t, 256> byte_ids_{};
  Merges merges_;
};

}  // namespace

bool can_take_bytes(const Json& model) {
  return model_type_of(model) == "BPE" && !io::json_field(model, "byte_fallback", false) &&
         !io::json_field(model, "fuse_unk", false) &&
         io::json_field<std::string>(model, "continuing_subword_prefix", "").empty() &&
         io::json_field<std::string>(model, "end_of_word_suffix", "").empty();
}

Model make_bpe(const Json& model, const Vocabulary& vocabulary, bool takes_bytes) {
  return Bpe(model, vocabulary, takes_bytes);
}

}  // namespace vitpar::data::stages
