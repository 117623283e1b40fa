// The tokenizer and the generation settings of a Hugging Face folder.

#include "companions.h"

namespace vitpar::checkpoint {
namespace {

// Training has no use for these, but the model would stop in the wrong place without them.
nlohmann::json special_tokens_of(const std::filesystem::path& folder, const nlohmann::json& config,
                                 int64_t vocabulary) {
  auto kept = nlohmann::json::object();
  const auto is_token = [&](const auto& id) { return id.is_number_unsigned() && id < vocabulary; };
  for (const char* key : {"bos_token_id", "eos_token_id", "pad_token_id"}) {
    // One id, or a list.
    if (const auto ids = config.value(key, nlohmann::json());
        !ids.empty() && std::ranges::all_of(ids, is_token)) {
      kept["config"][key] = ids;
    }
  }
  for (const char* name : {"special_tokens_map.json", "tokenizer_config.json"}) {
    const auto file = exists(folder / name) ? read_json(folder / name) : nlohmann::json();
    for (const char* key : {"bos_token", "eos_token", "pad_token", "unk_token", "chat_template"}) {
      if (file.contains(key) && !file[key].is_null()) {
        kept["tokenizer"][key] = file[key].contains("content") ? file[key]["content"] : file[key];
      }
    }
  }
  if (const auto path = folder / "generation_config.json"; exists(path)) {
    kept["generation"] = read_json(path);
  }
  if (const auto path = folder / "chat_template.jinja"; exists(path)) {
    kept["tokenizer"]["chat_template"] = data::read_file(path);
  }
  return kept;
}

}  // namespace

std::string import_tokenizer(const std::filesystem::path& folder, const nlohmann::json& config,
                             config::Settings& settings, Info& info) {
  info.special_tokens = special_tokens_of(folder, config, settings.vocab_size.value_or(0)).dump();
  const std::vector<std::pair<data::TokenizerOptions, std::string>> candidates{
      {{"GPTSentencePieceTokenizer"}, "tokenizer.model"},
      {{"GPTSentencePieceTokenizer"}, "spiece.model"},
      {{"HFTokenizer"}, "tokenizer.json"},
      {{"GPT2BPETokenizer", folder / "vocab.json", folder / "merges.txt"}, "merges.txt"}};
  std::string problem = "it has no tokenizer";
  for (auto [options, name] : candidates) {
    try {
      if (options.model = folder / name; exists(folder / name)) {
        info.tokenizer = data::Tokenizer::open(options);
        return "";
      }
    } catch (const InputError& error) {
      problem = error.what();
    }
  }
  return concat("; ", problem, ", so train it on token files");
}

void export_tokenizer(const Info& info, const config::Settings& settings, nlohmann::json& config,
                      Companions& files) {
  // Left out, these would be the family's own, which may lie outside this vocabulary.
  config["bos_token_id"] = config["eos_token_id"] = config["pad_token_id"] = nullptr;
  const auto eod =
      settings.eod_id || !info.tokenizer ? settings.eod_id : info.tokenizer->info().eod;
  if (eod) {
    config["bos_token_id"] = config["eos_token_id"] = *eod;
  }
  auto imported = nlohmann::json::parse(info.special_tokens.empty() ? "{}" : info.special_tokens);
  for (auto& file : imported) {
    if (settings.eod_id && file.is_object()) {  // the run taught it another end
      file.erase("eos_token");
      file.erase("eos_token_id");
    }
  }
  config.update(imported.value("config", nlohmann::json::object()));
  if (imported.contains("generation")) {
    imported["generation"].emplace("eos_token_id", config["eos_token_id"]);
    files["generation_config.json"] = json_text(imported["generation"]);
  }
  if (!info.tokenizer) {
    return;
  }
  const std::string text = info.tokenizer->to_json();
  files["tokenizer.json"] = text;
  if (info.tokenizer->info().type == "GPTSentencePieceTokenizer") {
    files["tokenizer.model"] = info.tokenizer->info().file;
  }
  nlohmann::json options{{"tokenizer_class", "PreTrainedTokenizerFast"},
                         {"clean_up_tokenization_spaces", false},
                         {"model_input_names", {"input_ids", "attention_mask"}},
                         {"model_max_length", settings.max_position_embeddings.value_or(0)}};
  const auto file = nlohmann::json::parse(text);
  for (const auto& [key, value] : file["model"]["vocab"].items()) {
    // A unigram model has a list of pieces with their scores.
    if (eod && (value.is_array() ? key == std::to_string(*eod) : value == *eod)) {
      options["eos_token"] = value.is_array() ? value[0] : nlohmann::json(key);
    }
  }
  for (const auto& token : file.value("added_tokens", nlohmann::json::array())) {
    if (eod && token["id"] == *eod) {
      options["eos_token"] = token["content"];
    }
  }
  if (info.tokenizer->info().type == "Byte") {
    options.erase("eos_token");  // its name is an ordinary letter, which must stay one
  }
  options.update(imported.value("tokenizer", nlohmann::json::object()));
  files["tokenizer_config.json"] = json_text(options);
}

}  // namespace vitpar::checkpoint
