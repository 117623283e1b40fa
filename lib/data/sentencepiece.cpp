#include <sentencepiece_processor.h>

#include <bit>
#include <map>

#include "files.h"
#include "tokenizers.h"
#include "unicode.h"
#include "vitpar/core/error.h"

namespace vitpar::data {
namespace {

// The fields of a protocol buffer that the library has accepted, by number; of a repeated one, the
// last. The library does not tell a model's kind or its normalisation.
class ProtoFields {
 public:
  explicit ProtoFields(std::string_view bytes) {
    const auto varint = [&] {
      uint64_t value = 0;
      for (int shift = 0; !bytes.empty() && shift < 64; shift += 7) {
        const auto byte = static_cast<uint8_t>(bytes[0]);
        bytes.remove_prefix(1);
        value |= uint64_t{byte & 0x7FU} << shift;
        shift = byte < 0x80 ? 64 : shift;
      }
      return value;
    };
    while (!bytes.empty()) {
      const uint64_t tag = varint();
      if (tag % 8 == 0) {
        numbers_[tag / 8] = varint();
      } else {
        const uint64_t fixed = tag % 8 == 1 ? 8 : 4;
        const uint64_t size = tag % 8 == 2 ? varint() : fixed;
        bytes.remove_prefix((texts_[tag / 8] = bytes.substr(0, size)).size());
      }
    }
  }

  uint64_t number(uint64_t field, uint64_t otherwise) const {
    return numbers_.contains(field) ? numbers_.at(field) : otherwise;
  }
  std::string_view text(uint64_t field) const {
    return texts_.contains(field) ? texts_.at(field) : "";
  }

 private:
  std::map<uint64_t, uint64_t> numbers_;
  std::map<uint64_t, std::string_view> texts_;
};

std::string to_base64(std::string_view bytes) {
  constexpr std::string_view kDigits =
      "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
  std::string text;
  for (size_t at = 0; at < bytes.size(); at += 3) {
    const std::string_view group = bytes.substr(at, 3);
    uint32_t bits = 0;
    for (size_t i = 0; i < 3; ++i) {
      bits = (bits << 8) | (i < group.size() ? static_cast<uint8_t>(group[i]) : 0);
    }
    for (size_t i = 0; i < 4; ++i) {
      text += i <= group.size() ? kDigits[(bits >> (18 - 6 * i)) % 64] : '=';
    }
  }
  return text;
}

class SentencePiece final : public Tokenizer {
 public:
  explicit SentencePiece(const std::string& path) {
    info_ = {.type = "GPTSentencePieceTokenizer", .file = read_file(path)};
    require(
        !info_.file.empty() && processor_.LoadFromSerializedProto(info_.file).ok(), path,
        " is not a SentencePiece model",
        info_.file.starts_with('{') ? "; a tokenizer.json needs --tokenizer-type HFTokenizer" : "");
    info_.vocab_size = processor_.GetPieceSize();
    if (processor_.eos_id() >= 0) {
      info_.eod = processor_.eos_id();
    }
  }

  void append(std::string_view text, Ids& ids) const override {
    require_utf8(text);
    const auto pieces = processor_.EncodeAsIds({text.data(), text.size()});
    ids.insert(ids.end(), pieces.begin(), pieces.end());
  }

  // A unigram model's choices depend on rounding in the score of all that came before.
  size_t last_cut(std::string_view /*text*/) const override { return 0; }

  std::string decode(std::span<const int64_t> ids) const override {
    std::vector<int> known;
    std::ranges::copy_if(ids, std::back_inserter(known),
                         [&](int64_t id) { return id >= 0 && id < info_.vocab_size; });
    return processor_.DecodeIds(known);
  }

  std::string to_json() const override {
    using Json = nlohmann::json;
    const ProtoFields model(info_.file);
    const ProtoFields trainer(model.text(2));
    const ProtoFields normalizer(model.text(3));
    const bool adds_space = normalizer.number(3, 1) != 0;
    const auto replace = [](const char* kind, const char* pattern, const char* content) {
      return Json{{"type", "Replace"}, {"pattern", {{kind, pattern}}}, {"content", content}};
    };
    Json steps = Json::array();
    if (const auto map = normalizer.text(2); !map.empty()) {
      steps.push_back({{"type", "Precompiled"}, {"precompiled_charsmap", to_base64(map)}});
    }
    if (normalizer.number(4, 1) != 0) {
      steps.push_back({{"type", "Strip"}, {"strip_left", true}, {"strip_right", true}});
      steps.push_back(replace("Regex", " {2,}", " "));
    }
    if (adds_space) {
      steps.push_back({{"type", "Prepend"}, {"prepend", "▁"}});
    }
    steps.push_back(replace("String", " ", "▁"));
    const Json decoders{
        replace("String", "▁", " "),
        {{"type", "ByteFallback"}},
        {{"type", "Fuse"}},
        {{"type", "Strip"}, {"content", " "}, {"start", adds_space ? 1 : 0}, {"stop", 0}}};
    const uint64_t kind = trainer.number(3, 1);
    require(kind == 1 || kind == 2,
            "only a unigram or BPE SentencePiece model can be written as a tokenizer.json");
    Json pieces = kind == 1 ? unigram_json() : bpe_json();
    pieces["byte_fallback"] = trainer.number(35, 0) != 0;
    return Json{{"version", "1.0"},
                {"added_tokens", Json::array()},
                {"normalizer", {{"type", "Sequence"}, {"normalizers", steps}}},
                {"decoder", {{"type", "Sequence"}, {"decoders", decoders}}},
                {"model", pieces}}
        .dump();
  }

 private:
  std::string piece(int id) const { return std::string(processor_.IdToPiece(id)); }

  nlohmann::json unigram_json() const {
    auto pieces = nlohmann::json::array();
    for (int id = 0; id < info_.vocab_size; ++id) {
      pieces.push_back(nlohmann::json::array({piece(id), processor_.GetScore(id)}));
    }
    return {{"type", "Unigram"}, {"unk_id", processor_.unk_id()}, {"vocab", pieces}};
  }

  // SentencePiece merges the pair whose union scores best, so each way to cut a piece is a merge.
  nlohmann::json bpe_json() const {
    std::map<std::string, int> ids;
    for (int id = 0; id < info_.vocab_size; ++id) {
      ids[piece(id)] = id;
    }
    std::multimap<float, nlohmann::json, std::greater<>> by_score;
    for (int id = 0; id < info_.vocab_size; ++id) {
      const std::string whole = piece(id);
      const bool is_text =
          !processor_.IsByte(id) && !processor_.IsControl(id) && !processor_.IsUnknown(id);
      for (size_t cut = 1; is_text && cut < whole.size(); ++cut) {
        if (ids.contains(whole.substr(0, cut)) && ids.contains(whole.substr(cut))) {
          by_score.emplace(processor_.GetScore(id),
                           nlohmann::json::array({whole.substr(0, cut), whole.substr(cut)}));
        }
      }
    }
    auto merges = nlohmann::json::array();
    for (const auto& [score, pair] : by_score) {
      merges.push_back(pair);
    }
    return {{"type", "BPE"},
            {"unk_token", piece(processor_.unk_id())},
            {"fuse_unk", true},
            {"vocab", ids},
            {"merges", merges}};
  }

  sentencepiece::SentencePieceProcessor processor_;
};

}  // namespace

std::shared_ptr<const Tokenizer> open_sentencepiece(const std::string& path) {
  return std::make_shared<SentencePiece>(path);
}

}  // namespace vitpar::data
