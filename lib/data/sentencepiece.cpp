// The SentencePiece tokenizer, as a wrapper around Google's library.

#include <sentencepiece_processor.h>

#include "io/json_fields.h"
#include "sentencepiece_model.h"
#include "tokenizers.h"
#include "unicode.h"
#include "vitpar/core/error.h"

namespace vitpar::data {
namespace {

class SentencePiece final : public Tokenizer {
 public:
  SentencePiece(const std::string& path, std::string file) {
    info_ = {.type = "GPTSentencePieceTokenizer", .file = std::move(file)};
    require(
        !info_.file.empty() && processor_.LoadFromSerializedProto(info_.file).ok(), path,
        " is not a SentencePiece model",
        info_.file.starts_with('{') ? "; a tokenizer.json needs --tokenizer-type HFTokenizer" : "");
    info_.vocab_size = info_.least_vocab_size = processor_.GetPieceSize();
    if (processor_.eos_id() >= 0) {
      info_.eod = processor_.eos_id();
    }
  }

  void append(std::string_view text, Ids& ids) const override {
    require_utf8(text);
    const auto pieces = processor_.EncodeAsIds({text.data(), text.size()});
    ids.insert(ids.end(), pieces.begin(), pieces.end());
  }

  // A text is never cut: a unigram model's choices depend on rounding in the score so far.
  size_t last_cut(std::string_view /*text*/) const override { return 0; }

  std::string decode(std::span<const int64_t> ids) const override {
    std::vector<int> known;
    std::ranges::copy_if(ids, std::back_inserter(known),
                         [&](int64_t id) { return id >= 0 && id < info_.vocab_size; });
    return processor_.DecodeIds(known);
  }

  std::string name_of(int64_t id) const override {
    const bool is_known = id >= 0 && id < info_.vocab_size;
    return is_known ? std::string(processor_.IdToPiece(static_cast<int>(id))) : "";
  }

  std::string to_json() const override {
    return io::dump_json(SentencePieceModel(info_.file).as_the_library_reads_it());
  }

 private:
  sentencepiece::SentencePieceProcessor processor_;
};

}  // namespace

std::shared_ptr<const Tokenizer> open_sentencepiece(const std::string& path, std::string file) {
  return std::make_shared<SentencePiece>(path, std::move(file));
}

}  // namespace vitpar::data
