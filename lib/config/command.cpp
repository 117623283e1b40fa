#include "vitpar/config/command.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cctype>
#include <sstream>

#include "flags.h"
#include "presets.h"
#include "schema.h"
#include "sources.h"
#include "vitpar/core/error.h"

namespace vitpar::config {
namespace {

// Joins the words of a list into the one value that cxxopts takes. A comma could be in a path.
constexpr char kUnitSeparator = '\x1f';

// Negative numbers and a lone dash are values.
bool looks_like_flag(std::string_view word) {
  return word.size() >= 2 && word[0] == '-' &&
         (word[1] == '-' || std::isalpha(static_cast<unsigned char>(word[1])) != 0);
}

// Rewrites a Megatron-style command line for cxxopts, which takes one word for a value and would
// take the next flag for a missing one. What cannot be rewritten goes to `problems`.
std::vector<std::string> fold(const std::vector<std::string>& args, Settings& settings,
                              std::vector<std::string>& problems) {
  const Program program = settings.program;
  std::vector<std::string> folded;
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
    const Option* option = flag.starts_with("--") ? find_option(flag.substr(2)) : nullptr;
    const bool known = option != nullptr && option->is_for(program);
    if (known && option->is_switch()) {
      folded.push_back("--" + option->name + word.substr(flag.size()));
      continue;
    }
    std::vector<std::string> values;
    if (equals != std::string::npos) {
      values.push_back(word.substr(equals + 1));
    }
    while (next != args.end() && !looks_like_flag(*next) &&
           (!known || option->is_list() || values.empty())) {
      values.push_back(*next++);
    }
    collect_problem(problems, [&] {
      const auto entry =
          in_own_terms({flag, flag.substr(flag.starts_with("--") ? 2 : 0), values}, settings);
      if (entry) {
        require(!entry->words.empty(), flag, " needs a value: ", flag, " ",
                option_named(entry->name).placeholder());
        folded.push_back("--" + entry->name);
        folded.push_back(
            fmt::format("{}", fmt::join(entry->words, std::string_view(&kUnitSeparator, 1))));
      }
    });
  }
  return folded;
}

std::vector<std::string> unfold(const std::string& value) {
  std::vector<std::string> words;
  std::istringstream stream(value + kUnitSeparator);
  for (std::string word; std::getline(stream, word, kUnitSeparator);) {
    words.push_back(word);
  }
  return words;
}

// Every flag with its text, in order. The schema converts the text: cxxopts would take "1e-4x".
std::vector<cxxopts::KeyValue> read_flags(const std::vector<std::string>& folded) {
  cxxopts::Options parser("vitpar");
  for (const Option& option : all_options()) {
    const auto value = cxxopts::value<std::string>();
    parser.add_options()(option.name, "",
                         option.is_switch() ? value->implicit_value("true") : value);
  }
  std::vector<const char*> argv{"vitpar"};
  for (const std::string& word : folded) {
    argv.push_back(word.c_str());
  }
  try {
    return parser.parse(static_cast<int>(argv.size()), argv.data()).arguments();
  } catch (const cxxopts::exceptions::parsing& error) {
    throw InputError(error.what());
  }
}

}  // namespace

Command parse(Program program, const std::vector<std::string>& args) {
  Settings settings{.program = program};
  const auto has = [&](std::string_view word) { return std::ranges::count(args, word) > 0; };
  if (has("--help") || has("-h")) {
    return {Command::Action::print, settings, help_text(program)};
  }
  if (has("--version")) {
    return {Command::Action::version, settings, ""};
  }

  std::vector<std::string> words = args;
  if (program == Program::inspect && !words.empty() && !looks_like_flag(words.front())) {
    words.insert(words.begin(), "--path");
  }
  std::vector<std::string> problems;
  for (const cxxopts::KeyValue& flag : read_flags(fold(words, settings, problems))) {
    const Option& option = option_named(flag.key());
    collect_problem(problems, [&] {
      auto values = option.is_list() ? unfold(flag.value()) : std::vector{flag.value()};
      const auto earlier = option.words(settings);
      if (option.values.adds_up) {
        values.insert(values.begin(), earlier.begin(), earlier.end());
      } else if (option.is_list() && !earlier.empty() && earlier != values) {
        settings.ignored.push_back(
            concat("--", option.name, " ", option.value(settings), " (replaced by a repeat)"));
      }
      option.assign(settings, values);
      settings.origins[option.name] = {};
    });
  }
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
  for (const Option& option : all_options()) {
    if (option.is_path()) {
      collect_problem(problems, [&] { require_plain_paths(settings, option.name); });
    }
  }
  throw_if_any(problems);
  return {Command::Action::run, settings, ""};
}

}  // namespace vitpar::config
