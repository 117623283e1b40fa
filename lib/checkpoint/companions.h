#pragma once

// What a Hugging Face folder holds beside its weights.

#include <nlohmann/json.hpp>

#include "../data/files.h"
#include "vitpar/checkpoint/contents.h"
#include "vitpar/core/error.h"

namespace vitpar::checkpoint {

inline nlohmann::json read_json(const std::filesystem::path& path) {
  return data::parse_json(path, data::read_file(path));
}

inline std::string json_text(const nlohmann::json& json) {
  return json.dump(2, ' ', false, nlohmann::json::error_handler_t::replace) + "\n";
}

// These two complete the settings and `info`, which has the folder's companions already. They
// return what the user should know, as clauses that each start with "; ".
std::string import_tokenizer(const std::filesystem::path& folder, const nlohmann::json& config,
                             config::Settings& settings, Info& info);
std::string import_image_settings(const std::filesystem::path& folder, const nlohmann::json& config,
                                  config::Settings& settings, Info& info);

// `config` and `files` start as the source's, if the model was imported. These two add what is
// missing, and change what the run has changed.
void export_tokenizer(const Info& info, const config::Settings& settings, nlohmann::json& config,
                      Companions& files);
void export_image_settings(const Info& info, const config::Settings& settings,
                           nlohmann::json& config, Companions& files);

}  // namespace vitpar::checkpoint
