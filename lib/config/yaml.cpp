// Reading and writing YAML. JSON is a form of it.
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <yaml-cpp/yaml.h>

#include <algorithm>
#include <set>

#include "../data/files.h"
#include "schema.h"
#include "sources.h"
#include "vitpar/config/values.h"

namespace vitpar::config {
namespace {

constexpr size_t kLargestSettingsFile = size_t{4} << 20;

// YAML's aliases can make a tree of any size, or a loop, from a few lines.
class Flattener {
 public:
  explicit Flattener(const std::string& path) : path_(path) {}

  void add_mapping(const YAML::Node& mapping, const std::string& prefix, int depth) {
    for (const auto& item : mapping) {
      const std::string place = concat(path_, ":", item.first.Mark().line + 1);
      require(item.first.IsScalar(), place, ": a key must be a name");
      Entry entry{.typed = prefix + item.first.Scalar(), .place = place};
      entry.name = entry.typed.substr(entry.typed.starts_with("--") ? 2 : 0);
      std::ranges::replace(entry.name, '_', '-');
      visit(entry, depth);
      if (item.second.IsMap()) {
        add_mapping(item.second, entry.typed + ".", depth + 1);
      } else {
        add_words(item.second, entry, depth);
        entries.push_back(entry);
      }
    }
  }

  std::vector<Entry> entries;

 private:
  void add_words(const YAML::Node& node, Entry& entry, int depth) {
    visit(entry, depth);
    require(!node.IsMap(), entry.at_place(entry.typed + " has a mapping inside its list"));
    if (node.IsScalar()) {
      entry.words.push_back(node.Scalar());
      bytes_ += node.Scalar().size();
    }
    for (size_t i = 0; node.IsSequence() && i < node.size(); ++i) {
      add_words(node[i], entry, depth + 1);
    }
  }

  void visit(const Entry& entry, int depth) {
    bytes_ += entry.typed.size() + 1;
    require(depth < 8 && bytes_ < 4 * kLargestSettingsFile, entry.place,
            ": the value is nested too deeply, or repeats too much, to be a setting");
  }

  const std::string& path_;
  size_t bytes_ = 0;
};

// Editors allow these in JSON. They become spaces, so that lines keep their numbers.
void blank_slash_comments(std::string& text) {
  for (size_t at = 0; (at = text.find_first_of("\"/", at)) != std::string::npos; ++at) {
    if (text[at] == '"') {
      at = data::end_of_string(text, at);
    } else if (const bool block = text.compare(at, 2, "/*") == 0;
               block || text.compare(at, 2, "//") == 0) {
      const size_t end = std::min(text.find(block ? "*/" : "\n", at + 2), text.size());
      std::replace_if(
          &text[at], &text[std::min(end + (block ? 2 : 0), text.size())],
          [](char letter) { return letter != '\n'; }, ' ');
    }
  }
}

std::string as_yaml(const Option& option, const std::string& word) {
  YAML::Emitter out;
  return option.is_text() ? (out << YAML::DoubleQuoted << word).c_str() : word;
}

// A checkpoint's copy of the tokenizer may be pruned, and the next job finds the latest's.
bool is_stated(const Settings& settings, const Option& option) {
  const Origin::Kind kind = option.origin(settings).kind;
  return is_given(settings, option.name) && kind != Origin::derived &&
         !(kind == Origin::checkpoint && option.name.starts_with("tokenizer-"));
}

}  // namespace

std::vector<Entry> parse_entries(const std::string& text, const std::string& path) {
  Flattener flattener(path);
  try {
    for (const YAML::Node& document : YAML::LoadAll(text)) {
      require(document.IsMap() || document.IsNull(), path, ":", document.Mark().line + 1,
              ": expected settings such as `num-layers: 4`, with a space after the colon");
      flattener.add_mapping(document, "", 0);
    }
  } catch (const YAML::Exception& error) {
    throw InputError(concat(path, ":", error.mark.line + 1, ": not YAML or JSON: ", error.msg));
  }
  return flattener.entries;
}

std::vector<Entry> read_entries(const std::string& path) {
  // Every rank reads it, so it cannot be a pipe.
  const data::MappedFile regular(path);
  data::TextReader reader(path);
  std::string text;
  while (reader.read(text)) {
    require(text.size() <= kLargestSettingsFile, path, " has over 4 MiB; is it a settings file?");
  }
  if (data::lower_case(path).ends_with(".json")) {
    blank_slash_comments(text);
  }
  return parse_entries(text, path);
}

std::string to_yaml(const Settings& settings) {
  const std::set<std::string> passing{"config",       "neox-config", "preset",    "list-presets",
                                      "print-config", "dry-run",     "world-size"};
  std::string text;
  std::string_view topic;
  for (const Option& option : all_options()) {
    auto words = option.words(settings);
    if (!option.is_for(settings.program) || words.empty() || passing.contains(option.name)) {
      continue;
    }
    if (std::exchange(topic, option.topic) != option.topic) {
      text += fmt::format("{}## {}\n", text.empty() ? "" : "\n", topic);
    }
    for (std::string& word : words) {
      word = as_yaml(option, word);
    }
    const std::string value = fmt::format("{}", fmt::join(words, ", "));
    text += fmt::format("{}{}: {}\n", is_stated(settings, option) ? "" : "# ", option.name,
                        option.is_list() ? "[" + value + "]" : value);
  }
  return text;
}

}  // namespace vitpar::config
