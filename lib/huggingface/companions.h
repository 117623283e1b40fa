#pragma once

// Imports and exports companions: the files that a Hugging Face folder holds beside its weights.

#include <nlohmann/json.hpp>

#include "io/files.h"
#include "io/json_fields.h"
#include "vitpar/checkpoint/contents.h"
#include "vitpar/config/values.h"
#include "vitpar/core/error.h"
#include "vitpar/data/tokenizer.h"

namespace vitpar::huggingface {

using checkpoint::Companions;
using checkpoint::Info;

// JSON as Python writes it, with NaN and Infinity.
std::string json_text(const nlohmann::json& json);

// Reads Python's JSON from a file that must hold one object, of at most 32 MiB.
nlohmann::json read_json_object(const std::filesystem::path& path);

// Such as "a, b, c and 4 more".
std::string first_few_names(const std::vector<std::string>& names);

// Adds the folder's small files to `files`, except for its weights and its config. Returns notes
// for the user, as clauses that each start with "; ".
std::string import_companions(const std::filesystem::path& folder, Companions& files);

// These two complete `settings` and `info`, which already holds the folder's companions. They
// return notes in the same form as `import_companions`.
std::string import_tokenizer(const std::filesystem::path& folder, const nlohmann::json& config,
                             config::Settings& settings, Info& info);
std::string import_image_settings(const std::filesystem::path& folder, const nlohmann::json& config,
                                  config::Settings& settings, Info& info);

// For a run that names another tokenizer's folder: replaces the imported model's tokenizer files
// and chat template by that folder's.
void adopt_tokenizer_files(const std::filesystem::path& folder, Companions& files);

// If the model was imported, `config` and `files` start as the imported ones. These two add what is
// missing and update what the run has changed. They return notes as `import_companions` does.
std::string export_tokenizer(const Info& info, const config::Settings& settings,
                             nlohmann::json& config, Companions& files);
std::string export_image_settings(const Info& info, const config::Settings& settings,
                                  nlohmann::json& config, Companions& files);

// Whether transformers builds the checkpoint's tokenizer from these exported files.
bool reads_back_tokenizer(const Info& info, const nlohmann::json& config, const Companions& files);

}  // namespace vitpar::huggingface
