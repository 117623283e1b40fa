#pragma once

// The tokenizer that transformers' AutoTokenizer makes of a folder.

#include <nlohmann/json.hpp>

#include <filesystem>
#include <map>

#include "vitpar/data/tokenizer.h"

namespace vitpar::data {

// A folder on disk, or its files by their names.
class TokenizerFolder {
 public:
  explicit TokenizerFolder(std::filesystem::path path) : path_(std::move(path)) {}
  explicit TokenizerFolder(std::map<std::string, std::string> files) : files_(std::move(files)) {}

  std::string path_of(const std::string& name) const { return path_ / name; }
  bool has(const std::string& name) const;
  std::string read(const std::string& name) const;
  // Empty if the file is absent.
  nlohmann::json read_object(const std::string& name) const;

 private:
  std::filesystem::path path_;
  std::optional<std::map<std::string, std::string>> files_;
};

// Whether the tokenizer of a folder can depend on a file of this name, config.json aside.
bool is_tokenizer_file(const std::string& name);

// Null if the folder has no vocabulary. The tokenizer's file needs none of the folder's others.
std::shared_ptr<const Tokenizer> open_tokenizer_folder(const TokenizerFolder& folder);

// A tokenizer.json as it stands. Only its end token is that of the files beside it.
std::shared_ptr<const Tokenizer> open_lone_json(const std::filesystem::path& path);

}  // namespace vitpar::data
