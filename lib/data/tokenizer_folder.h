#pragma once

// The tokenizer that transformers' AutoTokenizer makes of a folder.

#include <nlohmann/json.hpp>

#include <filesystem>
#include <map>

#include "vitpar/data/tokenizer.h"

namespace vitpar::data {

// A folder on disk, its files by their names, or both. Then those in memory come first.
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

// Null if the folder has no vocabulary. The tokenizer's file needs none of the folder's others.
std::shared_ptr<const Tokenizer> open_tokenizer_folder(const TokenizerFolder& folder);

// A tokenizer.json as it stands. Only its end token is that of the files beside it.
std::shared_ptr<const Tokenizer> open_lone_json(const std::filesystem::path& path);

}  // namespace vitpar::data
