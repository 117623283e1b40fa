// Reads the model's protocol buffer by field number, without the protobuf library.

#include "sentencepiece_model.h"

#include <cstring>
#include <map>
#include <set>

#include "base64.h"
#include "unicode.h"
#include "vitpar/core/error.h"

namespace vitpar::data {
namespace {

// The fields of a protocol buffer, by number.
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
        continue;
      }
      const uint64_t fixed = tag % 8 == 1 ? 8 : 4;
      const uint64_t size = tag % 8 == 2 ? varint() : fixed;
      is_whole_ = is_whole_ && size <= bytes.size() && (tag % 8 <= 2 || tag % 8 == 5);
      bytes.remove_prefix(texts_[tag / 8].emplace_back(bytes.substr(0, size)).size());
    }
  }

  bool is_whole() const { return is_whole_; }
  uint64_t number(uint64_t field, uint64_t otherwise) const {
    return numbers_.contains(field) ? numbers_.at(field) : otherwise;
  }
  std::vector<std::string_view> texts(uint64_t field) const {
    return texts_.contains(field) ? texts_.at(field) : std::vector<std::string_view>();
  }
  std::string_view text(uint64_t field, std::string_view otherwise = "") const {
    return texts_.contains(field) ? texts_.at(field).back() : otherwise;
  }

 private:
  std::map<uint64_t, uint64_t> numbers_;
  std::map<uint64_t, std::vector<std::string_view>> texts_;
  bool is_whole_ = true;
};

nlohmann::json replace_step(const char* kind, const char* pattern, const char* content) {
  return {{"type", "Replace"}, {"pattern", {{kind, pattern}}}, {"content", content}};
}

nlohmann::json file_of_steps(const nlohmann::json& normalizers, bool adds_space,
                             const nlohmann::json& model) {
  const nlohmann::json decoders{
      replace_step("String", "▁", " "),
      {{"type", "ByteFallback"}},
      {{"type", "Fuse"}},
      {{"type", "Strip"}, {"content", " "}, {"start", adds_space ? 1 : 0}, {"stop", 0}}};
  return {{"version", "1.0"},
          {"added_tokens", nlohmann::json::array()},
          {"normalizer", {{"type", "Sequence"}, {"normalizers", normalizers}}},
          {"decoder", {{"type", "Sequence"}, {"decoders", decoders}}},
          {"model", model}};
}

// SentencePiece merges the pair whose union scores best, so each way to cut a piece is a merge.
nlohmann::json model_of_pieces(const SentencePieceModel& model, bool only_normal) {
  if (model.algorithm == 1) {
    return {{"type", "Unigram"},
            {"unk_id", model.unknown_id},
            {"vocab", model.scored_pieces()},
            {"byte_fallback", model.has_byte_fallback}};
  }
  return {{"type", "BPE"},
          {"unk_token", model.pieces.at(model.unknown_id).name},
          {"fuse_unk", true},
          {"vocab", model.numbered_pieces()},
          {"merges", model.merges(/*by_score=*/true, only_normal)},
          {"byte_fallback", model.has_byte_fallback}};
}

}  // namespace

SentencePieceModel::SentencePieceModel(std::string_view bytes) {
  const ProtoFields model(bytes);
  if (!model.is_whole()) {
    return;
  }
  for (const std::string_view text : model.texts(1)) {
    const ProtoFields fields(text);
    Entry& piece =
        pieces.emplace_back(Entry{std::string(fields.text(1)), 0, fields.number(3, kNormal)});
    std::memcpy(&piece.score, fields.text(2).data(), std::min<size_t>(fields.text(2).size(), 4));
    unknown_id = piece.kind == kUnknown ? std::ssize(pieces) - 1 : unknown_id;
  }
  const ProtoFields trainer(model.text(2));
  algorithm = trainer.number(3, 1);
  has_byte_fallback = trainer.number(35, 0) != 0;
  // The special tokens' ids are in the fields from 40 on, and their names in those from 45 on.
  for (uint64_t i = 0;
       const auto& [key, name] :
       {std::pair{"unk_token", "<unk>"}, {"bos_token", "<s>"}, {"eos_token", "</s>"}}) {
    if (static_cast<int32_t>(trainer.number(40 + i, i)) >= 0) {
      named_tokens[key] = std::string(trainer.text(45 + i, name));
    }
    ++i;
  }
  const ProtoFields normalizer(model.text(3));
  rules = normalizer.text(2);
  adds_space = normalizer.number(3, 1) != 0;
  collapses_spaces = normalizer.number(4, 1) != 0;
  escapes_spaces = normalizer.number(5, 1) != 0;
}

nlohmann::json SentencePieceModel::scored_pieces() const {
  auto list = nlohmann::json::array();
  for (const Entry& piece : pieces) {
    list.push_back(nlohmann::json::array({piece.name, piece.score}));
  }
  return list;
}

nlohmann::json SentencePieceModel::numbered_pieces() const {
  auto ids = nlohmann::json::object();
  for (size_t id = 0; id < pieces.size(); ++id) {
    ids[pieces[id].name] = id;
  }
  return ids;
}

nlohmann::json SentencePieceModel::merges(bool by_score, bool only_normal) const {
  std::set<std::string_view> halves;
  std::multimap<float, std::string_view, std::greater<>> wholes;
  for (const Entry& piece : pieces) {
    if (!only_normal || piece.kind == kNormal) {
      halves.insert(piece.name);
      const bool is_text = piece.kind != kByte && piece.kind != kControl && piece.kind != kUnknown;
      if (is_text || !by_score) {
        wholes.emplace(by_score ? piece.score : 0, piece.name);
      }
    }
  }
  auto list = nlohmann::json::array();
  for (const auto& [score, whole] : wholes) {
    for (size_t cut = 1; cut < whole.size(); ++cut) {
      if (halves.contains(whole.substr(0, cut)) && halves.contains(whole.substr(cut))) {
        list.push_back(nlohmann::json::array({whole.substr(0, cut), whole.substr(cut)}));
      }
    }
  }
  return list;
}

nlohmann::json SentencePieceModel::character_map() const {
  if (rules.empty()) {
    return nullptr;
  }
  return {{"type", "Precompiled"}, {"precompiled_charsmap", to_base64(rules)}};
}

nlohmann::json SentencePieceModel::as_the_library_reads_it() const {
  require(algorithm == 1 || algorithm == 2,
          "only a unigram or BPE SentencePiece model can be written as a tokenizer.json");
  nlohmann::json steps(rules.empty() ? 0 : 1, character_map());
  if (collapses_spaces) {
    steps.push_back({{"type", "Strip"}, {"strip_left", true}, {"strip_right", true}});
    steps.push_back(replace_step("Regex", " {2,}", " "));
  }
  if (adds_space) {
    steps.push_back({{"type", "Prepend"}, {"prepend", "▁"}});
  }
  steps.push_back(replace_step("String", " ", "▁"));
  return file_of_steps(steps, adds_space, model_of_pieces(*this, /*only_normal=*/false));
}

nlohmann::json SentencePieceModel::as_transformers_reads_it(bool legacy) const {
  nlohmann::json steps(rules.empty() ? 0 : 1, character_map());
  if (collapses_spaces) {
    steps.push_back(replace_step("Regex", R"(\A +| +\z)", ""));
    steps.push_back(replace_step("Regex", " {2,}", " "));
  }
  if (escapes_spaces) {
    steps.push_back(replace_step("String", " ", "▁"));
  }
  if (adds_space && legacy) {
    steps.push_back(replace_step("Regex", "\\A▁", "▁▁"));
  }
  auto file = file_of_steps(steps, adds_space, model_of_pieces(*this, /*only_normal=*/true));

  auto splits = nlohmann::json::array();
  if (adds_space) {
    splits.push_back({{"type", "Metaspace"},
                      {"replacement", "▁"},
                      {"prepend_scheme", legacy ? "always" : "first"},
                      {"split", false}});
  }
  std::multimap<size_t, std::string, std::greater<>> own;  // the user's pieces, longest first
  for (const Entry& piece : pieces) {
    if (piece.kind == kUserDefined) {
      own.emplace(piece.name.size(), escaped_for_pattern(piece.name));
    }
  }
  if (!own.empty()) {
    std::string any;
    for (const auto& [size, expression] : own) {
      any.append(any.empty() ? "" : "|").append(expression);
    }
    splits.push_back({{"type", "Split"},
                      {"pattern", {{"Regex", any}}},
                      {"behavior", "Isolated"},
                      {"invert", false}});
    if (algorithm != 1) {
      file["model"]["ignore_merges"] = true;
    }
  }
  file["pre_tokenizer"] = {{"type", "Sequence"}, {"pretokenizers", splits}};
  return file;
}

}  // namespace vitpar::data
