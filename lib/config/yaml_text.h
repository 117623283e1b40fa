#pragma once

// Checks what yaml-cpp parsed against the text of the settings file. yaml-cpp accepts much that is
// not YAML, and YAML itself gives many typos a meaning, so neither can be trusted to object.

#include <yaml-cpp/yaml.h>

#include <string>
#include <string_view>

#include "sources.h"

namespace vitpar::config {

// Each method throws an InputError with the file and the line.
class YamlText {
 public:
  YamlText(std::string text, std::string path);

  // The one mapping that the file holds, or a null node if it holds nothing.
  YAML::Node load() const;

  std::string place(const YAML::Node& node) const;  // such as "run.yaml:12"

  void check_key(const YAML::Node& key, const YAML::Node& value) const;
  // The value of `entry`, or an item of its list. Throws if it looks like a mistake.
  std::string word_of(const YAML::Node& scalar, const Entry& entry, const YAML::Node& key) const;
  void check_tag(const YAML::Node& node, const Entry& entry) const;
  // Whether the node is the word null, and not a value that was forgotten.
  bool spells_null(const YAML::Node& node) const;

 private:
  std::string_view source_of(const YAML::Node& scalar) const;
  [[noreturn]] void refuse_syntax(int line, const std::string& cause) const;

  std::string text_;
  std::string path_;
};

// As `YamlText::load`, but it throws yaml-cpp's exceptions.
YAML::Node load_only_mapping(const std::string& text);

// Whether the entry's value is free text, such as a prompt, in which any character may be meant.
bool takes_prose(const Entry& entry);

// Rewrites JSON, as editors and libraries write it, for yaml-cpp. Line numbers are preserved.
std::string json_as_yaml(std::string_view json, const std::string& path);

}  // namespace vitpar::config
