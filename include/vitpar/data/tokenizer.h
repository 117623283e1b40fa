#pragma once

// Tokenizers: raw bytes, GPT-2's BPE, Hugging Face's tokenizer.json and SentencePiece.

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

// Encodes text as token ids, and decodes ids as text. Any thread may use a tokenizer.
class Tokenizer {
 public:
  using Ids = std::vector<int32_t>;

  struct Info {
    std::string type;  // opening this type with `file` as its model gives this tokenizer again
    std::string file;  // the whole of a tokenizer.json or a SentencePiece model; empty for bytes
    int64_t vocab_size = 0;
    std::optional<int64_t> eod;  // the token that ends a document
    Ids prefix, suffix;          // the special tokens that `encode` puts around every text
    // The ids from here to `vocab_size` are of added tokens, which a model need not have rows for.
    int64_t least_vocab_size = 0;
  };

  // Throws an InputError that names the file and the cause.
  static std::shared_ptr<const Tokenizer> open(const TokenizerOptions& options = {});

  virtual ~Tokenizer() = default;

  const Info& info() const { return info_; }

  // Throws an InputError if the text is not UTF-8, except that the Byte tokenizer takes any bytes.
  Ids encode(std::string_view text) const {
    Ids ids = info_.prefix;
    append(text, ids);
    ids.insert(ids.end(), info_.suffix.begin(), info_.suffix.end());
    return ids;
  }

  // Appends the ids of `text` to `ids`, without the prefix and the suffix.
  virtual void append(std::string_view text, Ids& ids) const = 0;
  // The last offset at which any text that starts with `text` can be cut, so that appending the two
  // parts gives the same ids as appending the whole. 0 if there is no such offset.
  virtual size_t last_cut(std::string_view text) const = 0;
  // The result is not always UTF-8, since a token may end mid-character. Unknown ids are skipped.
  virtual std::string decode(std::span<const int64_t> ids) const = 0;
  // A token as the vocabulary spells it; empty for an unknown id.
  virtual std::string name_of(int64_t id) const = 0;
  // The same tokenizer as Hugging Face's tokenizer.json.
  virtual std::string to_json() const = 0;

 protected:
  Info info_;
};

// The tokenizer that `preprocess` recorded beside the token files of this prefix. Null if there is
// no record, or if the files have been replaced since. If the record matches `expected`, `expected`
// is returned at once, so a blend of many files loads its tokenizer only once.
std::shared_ptr<const Tokenizer> recorded_tokenizer(
    const std::string& prefix, const std::shared_ptr<const Tokenizer>& expected = nullptr);
// The end-of-document tokens that `preprocess` recorded for the token files of these prefixes.
std::set<int64_t> recorded_eods(const std::vector<std::string>& prefixes);

// Makes bytes safe to print: invalid UTF-8 and control characters, except \n and \t, become '?'.
std::string printable(const std::string& bytes);

// Recreates a tokenizer from the `type` and `file` of its `Info`.
std::shared_ptr<const Tokenizer> reopen_tokenizer(const std::string& type, const std::string& path,
                                                  std::string file);

}  // namespace vitpar::data
