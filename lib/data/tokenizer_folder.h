#pragma once

// Opens a Hugging Face folder's tokenizer as transformers' AutoTokenizer does.

#include <nlohmann/json.hpp>

#include <filesystem>
#include <map>

#include "vitpar/data/tokenizer.h"

namespace vitpar::data {

// A folder on disk, files in memory by name, or both. Files in memory take precedence.
class TokenizerFolder {
 public:
  using Files = std::map<std::string, std::string>;

  explicit TokenizerFolder(std::filesystem::path path, Files files = {})
      : path_(std::move(path)), files_(std::move(files)) {}
  explicit TokenizerFolder(Files files) : files_(std::move(files)), is_on_disk_(false) {}

  std::string path_of(const std::string& name) const { return path_ / name; }
  bool has(const std::string& name) const;
  std::string read(const std::string& name) const;
  // Empty if the file is absent.
  nlohmann::json read_object(const std::string& name) const;

 private:
  std::filesystem::path path_;
  Files files_;
  bool is_on_disk_ = true;
};

// Whether the tokenizer of a folder can depend on a file of this name, config.json aside.
bool is_tokenizer_file(const std::string& name);

// Null if the folder has no vocabulary. The result's `Info::file` is self-contained.
std::shared_ptr<const Tokenizer> open_tokenizer_folder(const TokenizerFolder& folder);

// Opens a tokenizer.json as it is. Only the end token is taken from the config files beside it.
std::shared_ptr<const Tokenizer> open_lone_json(const std::filesystem::path& path);

}  // namespace vitpar::data
