// Reads settings from YAML or JSON, and writes them as YAML.

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <yaml-cpp/yaml.h>

#include <algorithm>
#include <set>

#include "checks.h"
#include "io/files.h"
#include "schema.h"
#include "sources.h"
#include "vitpar/config/values.h"
#include "yaml_text.h"

namespace vitpar::config {
namespace {

constexpr size_t kLargestSettingsFile = size_t{4} << 20;

// Flattens YAML into entries, within limits, since a few aliases can make a huge tree or a loop.
class Flattener {
 public:
  explicit Flattener(const YamlText& text) : text_(text) {}

  void add_mapping(const YAML::Node& mapping, const std::string& prefix, int depth) {
    for (const auto& item : mapping) {
      const YAML::Node& key = item.first;
      const YAML::Node& value = item.second;
      text_.check_key(key, value);
      Entry entry{.typed = prefix + key.Scalar(), .place = text_.place(key)};
      entry.name = entry.typed.substr(entry.typed.starts_with("--") ? 2 : 0);
      std::ranges::replace(entry.name, '_', '-');
      visit(entry, depth);
      require(value.IsScalar() || value.IsNull() || !takes_prose(entry), entry.place, ": ",
              entry.typed, " takes a text; put it in quotes if it starts with a bracket or a dash");
      if (value.IsMap() && entry.name == "comet-others") {
        entry.words = {"{}"};  // GPT-NeoX's free-form notes, whose keys need no values
      } else if (value.IsMap() && value.size() > 0) {
        text_.check_tag(value, entry);
        add_mapping(value, entry.typed + ".", depth + 1);
        continue;
      }
      if (value.IsScalar() || value.IsSequence()) {
        add_words(value, key, entry, depth);
      }
      entry.is_null = text_.spells_null(value);
      entries.push_back(std::move(entry));
    }
  }

  std::vector<Entry> entries;

 private:
  void add_words(const YAML::Node& node, const YAML::Node& key, Entry& entry, int depth) {
    visit(entry, depth);
    require(!node.IsMap(), entry.place, ": ", entry.typed, " has a mapping inside its list");
    require(!node.IsNull(), entry.place, ": ", entry.typed, " has an empty item in its list");
    text_.check_tag(node, entry);
    if (node.IsScalar()) {
      entry.words.push_back(text_.word_of(node, entry, key));
      bytes_ += node.Scalar().size();
    }
    for (size_t i = 0; node.IsSequence() && i < node.size(); ++i) {
      add_words(node[i], key, entry, depth + 1);
    }
  }

  void visit(const Entry& entry, int depth) {
    bytes_ += entry.typed.size() + sizeof(std::string);
    require(depth < 8 && bytes_ < 4 * kLargestSettingsFile, entry.place,
            ": the value is nested too deeply, or repeats too much, to be a setting");
  }

  const YamlText& text_;
  size_t bytes_ = 0;
};

std::string as_yaml(const Option& option, const std::string& word) {
  YAML::Emitter out;
  return option.is_text() ? (out << YAML::DoubleQuoted << word).c_str() : word;
}

// A checkpoint's tokenizer path is left unstated: it may be pruned, and resuming finds the latest.
bool is_stated(const Settings& settings, const Option& option) {
  const Origin::Kind kind = option.origin(settings).kind;
  return is_given(settings, option.name) && kind != Origin::derived &&
         !(kind == Origin::checkpoint && option.name.starts_with("tokenizer-"));
}

}  // namespace

std::vector<Entry> parse_entries(const std::string& text, const std::string& path) {
  const YamlText yaml(text, path);
  Flattener flattener(yaml);
  flattener.add_mapping(yaml.load(), "", 0);
  return flattener.entries;
}

std::string read_settings_text(const std::string& path) {
  // Mapping the file refuses a pipe, which would not work since every rank reads the file.
  const io::MappedFile regular(path);
  io::TextReader reader(path);
  std::string text;
  while (reader.read(text)) {
    require(text.size() <= kLargestSettingsFile, path, " has over 4 MiB; is it a settings file?");
  }
  return text;
}

std::vector<Entry> read_entries(const std::string& path) {
  const std::string text = read_settings_text(path);
  const bool is_json = io::lower_case(path).ends_with(".json");
  return parse_entries(is_json ? json_as_yaml(text, path) : text, path);
}

std::string to_yaml(const Settings& settings) {
  const std::set<std::string> passing{"config",       "neox-config", "preset",     "list-presets",
                                      "print-config", "dry-run",     "world-size", "search-layouts",
                                      "best-layouts", "layouts-svg"};
  const auto unusable = unusable_options(settings);  // read again, they would count as the user's
  std::string text;
  std::string_view topic;
  for (const Option& option : options_of(settings)) {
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
    const bool is_comment = !is_stated(settings, option) ||
                            std::ranges::count(unusable, option.name, &Unusable::name) > 0;
    text += fmt::format("{}{}: {}\n", is_comment ? "# " : "", option.name,
                        option.is_list() ? "[" + value + "]" : value);
  }
  return text;
}

}  // namespace vitpar::config
