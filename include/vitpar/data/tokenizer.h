#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace vitpar::data {

struct TokenizerOptions {
  // Byte, GPT2BPETokenizer, HFTokenizer or GPTSentencePieceTokenizer.
  std::string type = "Byte";
  std::string vocab_file;  // GPT-2's vocab.json, or a tokenizer.json
  std::string merge_file;  // GPT-2's merges.txt
  std::string model;       // a SentencePiece model, a tokenizer.json or a Hugging Face folder
};

// Text to ids and back. Any thread may use it.
class Tokenizer {
 public:
  using Ids = std::vector<int32_t>;

  struct Info {
    std::string type;  // which, with `file` as its model, gives this tokenizer again
    std::string file;  // the whole of a tokenizer.json or a SentencePiece model; empty for bytes
    int64_t vocab_size = 0;
    std::optional<int64_t> eod;  // the token that ends a document
    Ids prefix, suffix;          // what it puts around every text
    // The ids from here to `vocab_size` are of added tokens, which a model need not have rows for.
    int64_t least_vocab_size = 0;
  };

  // Throws an InputError that names the file and the cause.
  static std::shared_ptr<const Tokenizer> open(const TokenizerOptions& options = {});

  virtual ~Tokenizer() = default;

  const Info& info() const { return info_; }

  // Throws an InputError unless the text is UTF-8, or this is the tokenizer of bytes.
  Ids encode(std::string_view text) const {
    Ids ids = info_.prefix;
    append(text, ids);
    ids.insert(ids.end(), info_.suffix.begin(), info_.suffix.end());
    return ids;
  }

  // The same without the prefix and the suffix.
  virtual void append(std::string_view text, Ids& ids) const = 0;
  // The last place at which a text that starts like this can be cut, and its parts be appended one
  // after the other, with no change to its ids. 0 if there is none.
  virtual size_t last_cut(std::string_view text) const = 0;
  // Not always UTF-8, since a token may end within a character. Unknown ids give nothing.
  virtual std::string decode(std::span<const int64_t> ids) const = 0;
  // A token as the vocabulary spells it; empty for an unknown id.
  virtual std::string name_of(int64_t id) const = 0;
  // The same tokenizer as Hugging Face's tokenizer.json.
  virtual std::string to_json() const = 0;

 protected:
  Info info_;
};

// The tokenizer that `preprocess` recorded beside the token files of this prefix. Null if there is
// no record, or if the files have been replaced since. If the record is of `expected`, that is
// returned at once, which spares a blend of many files the work.
std::shared_ptr<const Tokenizer> recorded_tokenizer(
    const std::string& prefix, const std::shared_ptr<const Tokenizer>& expected = nullptr);
// Likewise the tokens that it appended to the documents.
std::set<int64_t> recorded_eods(const std::vector<std::string>& prefixes);

// The bytes as UTF-8 that a terminal shows and does not obey.
std::string printable(const std::string& bytes);

}  // namespace vitpar::data
