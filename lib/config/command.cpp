// Reads a command line as Megatron-LM spells it, where a list is several words. cxxopts takes one
// word for each value, so it only lays out --help.

#include "vitpar/config/command.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cctype>
#include <iterator>
#include <sstream>

#include "flags.h"
#include "megatron.h"
#include "presets.h"
#include "schema.h"
#include "sources.h"
#include "vitpar/config/values.h"
#include "vitpar/core/error.h"

namespace vitpar::config {
namespace {

// Negative numbers and a lone dash are values.
bool looks_like_flag(std::string_view word) {
  return word.size() >= 2 && word[0] == '-' &&
         (word[1] == '-' || std::isalpha(static_cast<unsigned char>(word[1])) != 0);
}

void take_flag(const Entry& entry, Settings& settings, Origin::Kind kind) {
  const Option& option = option_named(entry.name, settings);
  require(!entry.words.empty(), entry.typed, " needs a value: ", entry.typed, " ",
          option.placeholder());
  auto words = entry.words;
  const auto earlier = option.words(settings);
  if (option.values.adds_up) {
    words.insert(words.begin(), earlier.begin(), earlier.end());
  } else if (option.is_list() && settings.origins.contains(option.name) && earlier != words) {
    settings.ignored.push_back(
        fmt::format("--{} {} (replaced by a repeat)", option.name, option.value(settings)));
  }
  option.assign(settings, words);
  settings.origins[option.name] = {kind};
}

// Sets each flag's option, and adds what is wrong to `problems`.
void read_flags(const std::vector<std::string>& args, Origin::Kind kind, Settings& settings,
                std::vector<std::string>& problems) {
  for (auto next = args.begin(); next != args.end();) {
    const std::string& word = *next++;
    if (!looks_like_flag(word)) {
      problems.push_back(fmt::format(
          "'{}' belongs to no flag{}", word,
          word == "true" || word == "false" ? "; a switch takes its value as --flag=" + word : ""));
      continue;
    }
    const size_t equals = word.find('=');
    const std::string flag = word.substr(0, equals);
    Entry entry{flag, flag.substr(flag.starts_with("--") ? 2 : 0)};
    const Option* option = find_option(entry.name, options_of(settings));
    const bool known = option != nullptr && option->is_for(settings.program);
    if (equals != std::string::npos) {
      entry.words.push_back(word.substr(equals + 1));
    } else if (known && option->is_switch()) {
      entry.words.emplace_back("true");
    }
    while (next != args.end() && !looks_like_flag(*next) &&
           (!known || option->is_list() || entry.words.empty())) {
      entry.words.push_back(*next++);
    }
    collect_problem(problems, [&] {
      for (const Entry& own : in_own_terms(entry, settings)) {
        take_flag(own, settings, kind);
      }
    });
  }
}

}  // namespace

Settings defaults_of(const Settings& blank) {
  Settings layer = blank;
  std::istringstream flags(blank.schema ? blank.schema->program.defaults : "");
  std::vector<std::string> problems;
  read_flags({std::istream_iterator<std::string>(flags), {}}, Origin::recipe, layer, problems);
  for (std::string& problem : problems) {
    problem.insert(0, "in the recipe's defaults: ");
  }
  throw_if_any(problems);
  return layer;
}

Command parse(const Settings& blank, const std::vector<std::string>& args) {
  Settings settings = blank;
  const Program program = blank.program;
  const auto has = [&](std::string_view word) { return std::ranges::count(args, word) > 0; };
  if (has("--help") || has("-h")) {
    return {Command::Action::print, settings, help_text(blank)};
  }
  if (has("--version")) {
    return {Command::Action::version, settings, ""};
  }

  std::vector<std::string> words = args;
  if (program == Program::inspect && !words.empty() && !looks_like_flag(words.front())) {
    words.insert(words.begin(), "--path");
  }
  std::vector<std::string> problems;
  read_flags(words, Origin::user, settings, problems);
  if (settings.list_presets) {
    return {Command::Action::print, settings, presets_text(program)};
  }
  // What is wrong with such a path is said below, with the other paths.
  const auto has_files = [&](std::string_view name) {
    std::vector<std::string> doubts;
    collect_problem(doubts, [&] { require_plain_paths(settings, name); });
    return doubts.empty() && option_named(name).is_set(settings);
  };
  // A benchmark overrides the files, unless it is they that ask for it.
  apply_benchmark(settings);
  if (has_files("config")) {
    fill_in(settings, read_config(settings, problems));
  }
  apply_benchmark(settings);
  if (has_files("neox-config")) {
    fill_in(settings, read_neox_config(settings, problems));
  }
  if (const auto preset = settings.preset) {
    collect_problem(problems, [&] { apply_preset(*preset, settings); });
  }
  if (blank.schema) {
    fill_in_defaults(settings, defaults_of(blank));
  }
  megatron::complete(settings, problems);
  for (const Option& option : options_of(settings)) {
    if (option.is_path()) {
      collect_problem(problems, [&] { require_plain_paths(settings, option.name); });
    }
  }
  throw_if_any(problems);
  return {Command::Action::run, settings, ""};
}

}  // namespace vitpar::config
