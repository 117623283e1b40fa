#pragma once

// What a Hugging Face folder holds beside its weights.

#include <nlohmann/json.hpp>

#include "../data/files.h"
#include "../data/json_fields.h"
#include "vitpar/checkpoint/contents.h"
#include "vitpar/core/error.h"

namespace vitpar::checkpoint {

// JSON as Python writes it, with NaN and Infinity.
std::string json_text(const nlohmann::json& json);

// Reads such JSON from a file that must hold one object, of at most 32 MiB.
nlohmann::json read_json_object(const std::filesystem::path& path);

// Such as "a, b, c and 4 more".
std::string first_few_names(const std::vector<std::string>& names);

// Adds the folder's small files to `files`, but for its weights and its config. Like the two below,
// it returns what the user should know.
std::string import_companions(const std::filesystem::path& folder, Companions& files);

// These two complete the settings and `info`, which has the folder's companions already. They
// return what the user should know, as clauses that each start with "; ".
std::string import_tokenizer(const std::filesystem::path& folder, const nlohmann::json& config,
                             config::Settings& settings, Info& info);
std::string import_image_settings(const std::filesystem::path& folder, const nlohmann::json& config,
                                  config::Settings& settings, Info& info);

// A run that names another tokenizer's folder keeps its files, with its chat template, in place of
// the source's.
void adopt_tokenizer_files(const std::filesystem::path& folder, Companions& files);

// `config` and `files` start as the source's, if the model was imported. These two add what is
// missing, and change what the run has changed. They return such clauses too.
std::string export_tokenizer(const Info& info, const config::Settings& settings,
                             nlohmann::json& config, Companions& files);
std::string export_image_settings(const Info& info, const config::Settings& settings,
                                  nlohmann::json& config, Companions& files);

}  // namespace vitpar::checkpoint
