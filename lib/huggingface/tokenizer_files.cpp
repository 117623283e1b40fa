// Imports and exports the tokenizer and the generation settings of a Hugging Face folder.

#include <fmt/format.h>

#include "companions.h"
#include "data/stages.h"
#include "data/tokenizer_arguments.h"
#include "data/tokenizer_folder.h"
#include "data/tokenizers.h"
#include "io/json_fields.h"
#include "translate/stored.h"

namespace vitpar::huggingface {
namespace {

constexpr const char* kGenerationName = "generation_config.json";

// The tokenizer that transformers would load from these files.
std::shared_ptr<const data::Tokenizer> tokenizer_among(Companions files,
                                                       const nlohmann::json& config) {
  files["config.json"] = io::dump_json(config);
  return data::open_tokenizer_folder(data::TokenizerFolder(std::move(files)));
}

nlohmann::json object_among(const Companions& files, const std::string& name) {
  const auto found = files.find(name);
  return data::TokenizerFolder(found == files.end() ? Companions() : Companions{*found})
      .read_object(name);
}

void set_key_among(Companions& files, const std::string& name, const char* key,
                   const nlohmann::json& value) {
  auto object = object_among(files, name);
  object[key] = value;
  files[name] = json_text(object);
}

// Writes a tokenizer.json, and a config whose class loads it unchanged. The options in `inherited`
// take precedence.
void write_plain_tokenizer(const data::Tokenizer& tokenizer, std::optional<int64_t> eod,
                           const config::Settings& settings, const nlohmann::json& inherited,
                           Companions& files) {
  const auto& [type, file] = std::tie(tokenizer.info().type, tokenizer.info().file);
  std::erase_if(files, [](const auto& entry) { return data::is_tokenizer_file(entry.first); });
  files["tokenizer.json"] = tokenizer.to_json();
  if (type == "GPTSentencePieceTokenizer") {
    files["tokenizer.model"] = file;
  }
  nlohmann::json options{{"tokenizer_class", "PreTrainedTokenizerFast"},
                         {"clean_up_tokenization_spaces", false},
                         {"model_input_names", {"input_ids", "attention_mask"}},
                         {"model_max_length", settings.max_position_embeddings.value_or(0)}};
  const auto stored = type == "HFTokenizer" ? io::parse_json(type, file) : nlohmann::json();
  const auto& facts = io::json_member(io::json_member(stored, "model"), data::kFolderFacts);
  if (io::json_field(facts, "split_special_tokens", false)) {
    options["split_special_tokens"] = true;
  }
  // transformers makes eos_token an added token, which for an ordinary token would split words.
  const bool is_added = std::ranges::any_of(
      io::json_list(stored, "added_tokens"),
      [&](const nlohmann::json& token) { return eod && token.at("id") == *eod; });
  if (eod && !tokenizer.name_of(*eod).empty() && type != "Byte" && (is_added || facts.is_null())) {
    options["eos_token"] = tokenizer.name_of(*eod);
  }
  options.update(inherited);
  files[data::kTokenizerConfig] = json_text(options);
}

// The source's chat template, and those of its named tokens that the new tokenizer has added too.
nlohmann::json options_that_last(const Companions& files, const data::Tokenizer& tokenizer) {
  auto options = object_among(files, "special_tokens_map.json");
  options.update(object_among(files, data::kTokenizerConfig));
  const auto file = io::parse_json("the tokenizer", tokenizer.to_json());
  auto kept = nlohmann::json::object();
  for (const auto& [key, value] : options.items()) {
    const auto& content = value.contains("content") ? value["content"] : value;
    const bool is_added = std::ranges::any_of(
        io::json_list(file, "added_tokens"),
        [&](const nlohmann::json& token) { return token.at("content") == content; });
    if (key == "chat_template" || (key.ends_with("_token") && key != "eos_token" && is_added)) {
      kept[key] = content;
    }
  }
  return kept;
}

// Changes eos_token in the imported files, unless that would change the ids of some text.
bool rename_end_token(const data::Tokenizer& tokenizer, int64_t eod, const nlohmann::json& config,
                      Companions& files) {
  Companions changed = files;
  set_key_among(changed, data::kTokenizerConfig, "eos_token", tokenizer.name_of(eod));
  if (changed.contains("special_tokens_map.json")) {
    set_key_among(changed, "special_tokens_map.json", "eos_token", tokenizer.name_of(eod));
  }
  const auto result = tokenizer_among(changed, config);
  if (result->info().eod != eod || result->to_json() != tokenizer.to_json()) {
    return false;
  }
  files = std::move(changed);
  return true;
}

// A chat model's list keeps its other end tokens.
nlohmann::json with_end_token(const nlohmann::json& ends, int64_t eod) {
  if (!ends.is_array()) {
    return eod;
  }
  auto list = nlohmann::json::array({eod});
  std::copy_if(ends.begin(), ends.end(), std::back_inserter(list),
               [&](const auto& id) { return id != eod; });
  return list;
}

void export_over_source(const data::Tokenizer* tokenizer, std::optional<int64_t> eod,
                        const config::Settings& settings, nlohmann::json& config,
                        Companions& files) {
  const auto source = tokenizer_among(files, config);
  const auto& ends = io::json_member(config, "eos_token_id");
  const bool is_named = eod && std::find(ends.begin(), ends.end(), *eod) != ends.end();
  const bool ends_anew = eod && ((settings.eod_id && !is_named) ||
                                 (source ? eod != source->info().eod : ends.is_null()));
  if (ends_anew) {
    config["eos_token_id"] = with_end_token(config["eos_token_id"], *eod);
    if (files.contains(kGenerationName)) {
      set_key_among(files, kGenerationName, "eos_token_id",
                    with_end_token(object_among(files, kGenerationName)["eos_token_id"], *eod));
    }
  }
  if (tokenizer == nullptr) {
    return;
  }
  const bool is_the_same = source && source->info().file == tokenizer->info().file;
  if (!is_the_same || (ends_anew && !rename_end_token(*source, *eod, config, files))) {
    write_plain_tokenizer(*tokenizer, eod, settings, options_that_last(files, *tokenizer), files);
  }
}

// For a model that vitpar has trained from the start, or imported into format 1.
void export_without_source(const Info& info, const data::Tokenizer* tokenizer,
                           std::optional<int64_t> eod, const config::Settings& settings,
                           nlohmann::json& config, Companions& files) {
  // Left out, these would take the family's defaults, which may lie outside this vocabulary.
  config["bos_token_id"] = config["eos_token_id"] = config["pad_token_id"] = nullptr;
  if (eod) {
    config["bos_token_id"] = config["eos_token_id"] = *eod;
  }
  auto imported =
      io::parse_json("special_tokens", info.special_tokens.empty() ? "{}" : info.special_tokens);
  for (auto& file : imported) {
    if (settings.eod_id && file.is_object()) {  // the run trained with its own end token
      file.erase("eos_token");
      file.erase("eos_token_id");
    }
  }
  config.update(io::json_object(imported, "config"));
  if (imported.contains("generation")) {
    imported["generation"].emplace("eos_token_id", config["eos_token_id"]);
    files[kGenerationName] = json_text(imported["generation"]);
  }
  if (tokenizer != nullptr) {
    auto options = options_that_last(files, *tokenizer);
    options.update(io::json_object(imported, "tokenizer"));
    write_plain_tokenizer(*tokenizer, eod, settings, options, files);
  }
}

// The parts of a tokenizer that a class of transformers replaces, and that decide a text's ids.
nlohmann::json stages_that_decide_ids(const data::Tokenizer& tokenizer) {
  auto file = io::parse_json("the tokenizer", tokenizer.to_json());
  auto splits = nlohmann::json::array();
  for (auto step : data::stages::steps_of(file["pre_tokenizer"], "pretokenizers")) {
    step.erase("trim_offsets");
    splits.push_back(std::move(step));
  }
  const auto& model = file["model"];
  return {file["normalizer"], splits, io::json_member(model, "type"),
          io::json_field(model, "ignore_merges", false), tokenizer.info().vocab_size};
}

}  // namespace

std::string import_tokenizer(const std::filesystem::path& folder, const nlohmann::json& config,
                             config::Settings& settings, Info& info) {
  const auto tokenizer = data::open_tokenizer_folder(
      data::TokenizerFolder(folder, {{"config.json", json_text(config)}}));
  train::store_tokenizer(tokenizer, info);
  if (!tokenizer) {
    return "; it has no tokenizer, so train it on token files";
  }
  const int64_t size = tokenizer->info().vocab_size;
  const int64_t rows = settings.vocab_size.value_or(size);
  return size <= rows ? ""
                      : fmt::format(
                            "; its tokenizer has {} ids and its model only {}, so a text must not "
                            "hold the tokens from '{}' on",
                            size, rows, data::printable(tokenizer->name_of(rows)));
}

void adopt_tokenizer_files(const std::filesystem::path& folder, Companions& files) {
  Companions own;
  import_companions(folder, own);
  if (!own.contains(data::kTokenizerConfig)) {
    return;
  }
  const auto is_of_tokenizer = [](const auto& file) {
    return data::is_tokenizer_file(file.first) || file.first.starts_with("chat_template.");
  };
  std::erase_if(files, is_of_tokenizer);
  std::ranges::copy_if(own, std::inserter(files, files.end()), is_of_tokenizer);
}

std::string export_tokenizer(const Info& info, const config::Settings& settings,
                             nlohmann::json& config, Companions& files) {
  const auto tokenizer = train::tokenizer_of(info);
  const auto eod = settings.eod_id || !tokenizer ? settings.eod_id : tokenizer->info().eod;
  if (files.contains("config.json")) {
    export_over_source(tokenizer.get(), eod, settings, config, files);
  } else {
    export_without_source(info, tokenizer.get(), eod, settings, config, files);
  }
  return info.tokenizer ? ""
                        : "; it has no tokenizer, so add the files of the one that made its data";
}

bool reads_back_tokenizer(const Info& info, const nlohmann::json& config,
                          const Companions& files) try {
  const auto ours = train::tokenizer_of(info);
  const auto theirs = ours ? tokenizer_among(files, config) : nullptr;
  return !ours || (theirs && stages_that_decide_ids(*theirs) == stages_that_decide_ids(*ours));
} catch (const InputError&) {
  return false;
}

}  // namespace vitpar::huggingface
