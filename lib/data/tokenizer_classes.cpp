// Picks a folder's tokenizer class and vocabulary as transformers does, and builds its stages.

#include "tokenizer_classes.h"

#include <fmt/format.h>

#include <set>
#include <sstream>

#include "base64.h"
#include "io/files.h"
#include "sentencepiece_model.h"
#include "stages.h"
#include "tokenizer_arguments.h"

namespace vitpar::data {
namespace {

// The name of the folder's tokenizer class, which need not be in kTokenizerClasses.
std::string tokenizer_class_of(const TokenizerFolder& folder, const nlohmann::json& classes,
                               const nlohmann::json& options) {
  const auto config = folder.read_object("config.json");
  const auto& type = io::json_member(config, "model_type");
  std::string name = io::reading_file(folder.path_of("config.json"), [&] {
    return io::json_field(options, "tokenizer_class",
                          io::json_field<std::string>(config, "tokenizer_class", ""));
  });
  name.resize(name.size() - (name.ends_with("Fast") ? 4 : 0));
  // transformers knows that the folders of these models name the wrong class.
  name = type == "qwen2" || type == "phi3" ? "" : name;
  // A Mistral's vocabulary is read as it is, whichever class its folder names.
  if ((type == "mistral" || type == "ministral" || type == "mixtral") &&
      !options.contains("auto_map")) {
    return "";
  }
  for (const auto& [candidate, entry] : classes.items()) {
    const auto& types = io::json_list(entry, "model_types");
    name = name.empty() && std::ranges::count(types, type) > 0 ? candidate : name;
  }
  const bool is_misnamed = name == "LlamaTokenizer" && !options.contains("auto_map") &&
                           folder.has("tokenizer.json") &&
                           folder.read("tokenizer.json").find("\"ByteLevel\"") != std::string::npos;
  return is_misnamed ? "" : name;
}

// tiktoken's file has a token's bytes in base64 and its rank on each line. Any way to cut a token
// into two others is a merge.
nlohmann::json from_tiktoken(const std::string& text) {
  std::map<std::string, int32_t> ranks;
  std::istringstream lines(text);
  int32_t rank = 0;
  for (std::string word; lines >> word;) {
    const auto bytes = from_base64(word);
    require(bytes && (lines >> rank), "it is neither a SentencePiece model nor tiktoken's ranks");
    ranks[*bytes] = rank;
  }
  auto vocabulary = nlohmann::json::object();
  std::map<std::array<int32_t, 3>, nlohmann::json> ranked;
  for (const auto& [bytes, id] : ranks) {
    vocabulary[to_byte_letters(bytes)] = id;
    for (size_t cut = 1; cut < bytes.size(); ++cut) {
      const auto left = ranks.find(bytes.substr(0, cut));
      const auto right = ranks.find(bytes.substr(cut));
      if (left != ranks.end() && right != ranks.end()) {
        ranked[{id, left->second, right->second}] =
            to_byte_letters(left->first) + " " + to_byte_letters(right->first);
      }
    }
  }
  auto merges = nlohmann::json::array();
  for (const auto& [order, merge] : ranked) {
    merges.push_back(merge);
  }
  auto file = nlohmann::json::parse(gpt2_json(vocabulary, merges));
  file["model"]["ignore_merges"] = true;
  auto bytes = file["pre_tokenizer"];
  bytes["use_regex"] = false;
  const char* words = R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3})"
                      R"(| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
  const nlohmann::json split{{"type", "Split"},
                             {"pattern", {{"Regex", words}}},
                             {"behavior", "Isolated"},
                             {"invert", false}};
  file["pre_tokenizer"] = {{"type", "Sequence"}, {"pretokenizers", {split, bytes}}};
  return file;
}

// The folder's added tokens keep their ids, since placeholders fill the gaps between them.
void reserve_tiktoken_ids(nlohmann::json& file, const TokenizerArguments& arguments) {
  const auto& added = arguments.added_tokens;
  const int64_t first = std::ssize(file["model"]["vocab"]);
  const int64_t last = added.empty() ? -1 : added.rbegin()->first;
  require(last < first + 65536, "the added token ", last, " lies far beyond its ", first, " ranks");
  for (int64_t id = first; id <= last; ++id) {
    file["added_tokens"].push_back(added.contains(id) ? content_of_token(added.at(id))
                                                      : fmt::format("<|reserved_token_{}|>", id));
  }
  std::ranges::transform(io::json_list(arguments.options, kExtraTokens),
                         std::back_inserter(file["added_tokens"]), content_of_token);
}

// `model_type` is that of the class, or empty if the class builds no stages of its own.
nlohmann::json from_sentencepiece(SentencePieceModel model, const std::string& model_type,
                                  TokenizerArguments& arguments) {
  auto& options = arguments.options;
  auto& special = options[kOlderExtraTokens] = nlohmann::json::array();
  for (const auto& piece : model.pieces) {
    const bool is_control = piece.kind == SentencePieceModel::kControl;
    if (is_control || (piece.kind == SentencePieceModel::kUserDefined && model_type == "BPE")) {
      special.push_back({{"content", piece.name}, {"normalized", false}, {"special", is_control}});
    }
  }
  if (!model_type.empty()) {
    for (int id = io::json_field<uint16_t>(options, "extra_ids", 0) - 1; id >= 0; --id) {
      model.pieces.push_back({fmt::format("<extra_id_{}>", id)});
    }
    nlohmann::json file{{"normalizer", model.character_map()}};
    file["model"]["vocab"] = model_type == "BPE" ? model.numbered_pieces() : model.scored_pieces();
    if (model_type == "BPE") {
      file["model"]["merges"] = model.merges(/*by_score=*/false, /*only_normal=*/false);
    }
    return file;
  }
  // An added token renames the piece with its id, unless another piece has that name.
  std::set<std::string> kept;
  for (int64_t id = 0; id < std::ssize(model.pieces); ++id) {
    kept.insert(arguments.added_tokens.contains(id) ? "" : model.pieces[id].name);
  }
  for (auto& [id, token] : arguments.added_tokens) {
    const std::string content = content_of_token(token);
    if (model.algorithm != 1 && id >= 0 && id < std::ssize(model.pieces) &&
        !kept.contains(content)) {
      model.pieces[id].name = content;
    }
    if (model.adds_space && token.is_object()) {
      token["normalized"] = false;
    }
  }
  for (const auto& [role, name] : model.named_tokens.items()) {
    options.emplace(role, name);
  }
  const bool legacy = io::json_field(options, "legacy", !options.contains("legacy"));
  return model.as_transformers_reads_it(legacy);
}

nlohmann::json from_word_list(const std::string& text) {
  nlohmann::json file;
  std::istringstream lines(text);
  int32_t id = 0;
  for (std::string line; std::getline(lines, line);) {
    file["model"]["vocab"][line.substr(0, line.size() - trailing_space(line))] = id++;
  }
  return file;
}

// What the strings with a $ in kTokenizerClasses stand for.
nlohmann::json class_values(const nlohmann::json& options, const nlohmann::json& stored) {
  const bool adds_space = io::json_field(options, "add_prefix_space", false);
  const char* scheme = adds_space ? "first" : "never";
  auto values = options;
  values["byte_level"] = {{"type", "ByteLevel"},
                          {"add_prefix_space", adds_space},
                          {"trim_offsets", true},
                          {"use_regex", true}};
  values["spaces"] = adds_space ? 1 : 0;
  values["scheme"] = scheme;
  values["legacy_scheme"] =
      adds_space && io::json_field(options, "legacy", false) ? "always" : scheme;
  values["character_map"] = nullptr;
  for (const auto& step : stages::steps_of(io::json_member(stored, "normalizer"), "normalizers")) {
    if (stages::type_of(step) == "Precompiled") {
      values["character_map"] = step;
    }
  }
  if (const auto& unknown = io::json_member(options, "unk_token"); !unknown.is_null()) {
    values["unk_token"] = content_of_token(unknown);
  }
  return values;
}

void fill_in_values(nlohmann::json& part, const nlohmann::json& values) {
  if (part.is_structured()) {
    for (auto& inner : part) {
      fill_in_values(inner, values);
    }
  } else if (part.is_string() && part.get<std::string>().starts_with('$')) {
    part = io::json_member(values, part.get<std::string>().substr(1));
  }
}

// Builds a tokenizer.json from the class's own stages and the stored vocabulary.
nlohmann::json rebuilt_by_class(const nlohmann::json& entry, nlohmann::json stored,
                                const nlohmann::json& options) {
  auto file = entry.at("file");
  fill_in_values(file, class_values(options, stored));
  file["version"] = "1.0";
  file["post_processor"] = stored["post_processor"];
  auto& model = file["model"];
  model["vocab"] = std::move(stored["model"]["vocab"]);
  if (model["type"] == "BPE") {
    model["merges"] = io::json_list(stored["model"], "merges");
  }
  if (model["type"] != "Unigram" && model["vocab"].is_array()) {
    model["vocab"] = stages::vocabulary_of(model);
  }
  return file;
}

void apply_class_defaults(const nlohmann::json& entry, TokenizerArguments& arguments) {
  auto& options = arguments.options;
  for (const auto& [key, value] : io::json_object(entry, "defaults").items()) {
    if (!options.contains(key) || (options[key].is_null() && key == "add_prefix_space")) {
      options[key] = value;
    }
  }
  const auto& own = io::json_list(entry, "own_tokens");
  arguments.own_tokens.insert(arguments.own_tokens.begin(), own.begin(), own.end());
  arguments.resets_special = entry.contains("resets_special");
}

void choose_tokens_around(const nlohmann::json& entry, TokenizerArguments& arguments) {
  const auto& options = arguments.options;
  const auto if_asked = [&](const std::string& role) {
    return io::json_field(options, "add_" + role, false) ? io::json_member(options, role)
                                                         : nlohmann::json();
  };
  if (const auto& roles = io::json_list(entry, "around"); !roles.empty()) {
    arguments.around = std::array{io::json_member(options, roles[0].get<std::string>()),
                                  io::json_member(options, roles[1].get<std::string>())};
  } else if (entry.contains("frames") || options.contains("add_bos_token") ||
             options.contains("add_eos_token")) {
    arguments.around = std::array{if_asked("bos_token"), if_asked("eos_token")};
  }
}

// T5's sentinels are special tokens, whether the folder lists them or not.
void add_sentinel_tokens(nlohmann::json& options) {
  const int count = io::json_field<uint16_t>(options, "extra_ids", 0);
  for (int id = 0; id < count; ++id) {
    options[kOlderExtraTokens].push_back(fmt::format("<extra_id_{}>", id));
  }
}

// The name of the vocabulary's file, or "". transformers looks only for the class's own files, but
// if a folder has none of those, another vocabulary file is better than no tokenizer.
std::string vocabulary_name(const TokenizerFolder& folder, const std::string& json_name) {
  for (const char* name : {json_name.c_str(), "tokenizer.model", "tiktoken.model", "spiece.model",
                           "vocab.json", "vocab.txt"}) {
    if (folder.has(name)) {
      return name;
    }
  }
  return "";
}

}  // namespace

nlohmann::json build_by_class(const TokenizerFolder& folder, const std::string& json_name,
                              TokenizerArguments& arguments, std::string& source) {
  const std::string name = vocabulary_name(folder, json_name);
  if (name.empty()) {
    return nullptr;
  }
  source = folder.path_of(name);
  auto& options = arguments.options;
  static const auto kClasses = nlohmann::json::parse(kTokenizerClasses);
  std::string class_name = tokenizer_class_of(folder, kClasses, options);
  if (name.starts_with("vocab.") && !kClasses.contains(class_name)) {
    class_name = name == "vocab.json" ? "GPT2Tokenizer" : "BertTokenizer";
  }
  const auto& entry = io::json_member(kClasses, class_name);
  if (name == json_name) {  // the post-processor of tokenizer.json takes precedence
    options.erase("add_bos_token");
    options.erase("add_eos_token");
  }
  apply_class_defaults(entry, arguments);

  const std::string text = folder.read(name);
  nlohmann::json stored;
  if (name == "vocab.json") {
    const auto& vocabulary = stored["model"]["vocab"] = parse_vocabulary(source, text);
    stored["model"]["merges"] =
        parse_merges(folder.path_of("merges.txt"), folder.read("merges.txt"), source, vocabulary);
  }
  auto file = io::reading_file(source, [&] {
    if (name == json_name) {
      stored = parse_tokenizer_json(source, text);
      for (const auto& token : io::json_list(stored, "added_tokens")) {
        if (!options.contains("added_tokens_decoder")) {
          arguments.added_tokens[io::json_field<int32_t>(token, "id")] = token;
        }
      }
      if (const auto& pad = io::json_member(io::json_object(stored, "padding"), "pad_token");
          pad.is_string()) {
        options.emplace("pad_token", pad);
      }
    } else if (name == "vocab.txt") {
      stored = from_word_list(text);
    } else if (name.ends_with(".model")) {
      SentencePieceModel model(text);
      if (model.pieces.empty()) {
        stored = from_tiktoken(text);
        reserve_tiktoken_ids(stored, arguments);
        return stored;
      }
      const auto& built = io::json_member(io::json_member(entry, "file"), "model");
      stored = from_sentencepiece(std::move(model), io::json_field<std::string>(built, "type", ""),
                                  arguments);
    }
    add_sentinel_tokens(options);
    return entry.is_null() ? stored : rebuilt_by_class(entry, std::move(stored), options);
  });
  choose_tokens_around(entry, arguments);
  return file;
}

}  // namespace vitpar::data
