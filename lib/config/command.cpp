#include "vitpar/config/command.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cctype>
#include <numeric>
#include <sstream>

#include "flags.h"
#include "presets.h"
#include "schema.h"
#include "vitpar/core/error.h"

namespace vitpar::config {
namespace {

// Joins the words of a list into the one value that cxxopts takes. A comma could be in a path.
constexpr char kUnitSeparator = '\x1f';

size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), size_t{0});
  for (const char letter : a) {
    size_t diagonal = row[0]++;
    for (size_t j = 1; j < row.size(); ++j) {
      const size_t substituted = diagonal + (letter == b[j - 1] ? 0 : 1);
      diagonal = std::exchange(row[j], std::min({substituted, row[j] + 1, row[j - 1] + 1}));
    }
  }
  return row.back();
}

// The flag that `typed` misspells or abbreviates; empty if none is close.
std::string_view nearest_flag(std::string_view typed, Program program) {
  std::vector<std::string_view> names{"help", "version"};
  for (const Option& option : all_options()) {
    if (option.is_for(program)) {
      names.push_back(option.name);
    }
  }
  std::erase_if(names, [&](std::string_view name) {
    const bool abbreviated = typed.size() >= 3 && name.find(typed) != std::string_view::npos;
    return !abbreviated && edit_distance(typed, name) > (typed.size() + 2) / 3;
  });
  const auto nearest = std::ranges::min_element(
      names, {}, [&](std::string_view name) { return edit_distance(typed, name); });
  return nearest == names.end() ? "" : *nearest;
}

std::string refusal(std::string_view flag, const Option* option, Program program) {
  if (option != nullptr) {
    return fmt::format("{} is a flag of {}, not of {}", flag,
                       fmt::join(option->program_names(), " and "), program_name(program));
  }
  const std::string_view nearest =
      nearest_flag(flag.substr(std::min(flag.find_first_not_of('-'), flag.size())), program);
  return nearest.empty() ? fmt::format("unknown flag {}; --help lists the flags", flag)
                         : fmt::format("unknown flag {}; did you mean --{}?", flag, nearest);
}

// Negative numbers and a lone dash are values.
bool looks_like_flag(std::string_view word) {
  return word.size() >= 2 && word[0] == '-' &&
         (word[1] == '-' || std::isalpha(static_cast<unsigned char>(word[1])) != 0);
}

// Rewrites a Megatron-style command line for cxxopts, which takes one word for a value and would
// take the next flag for a missing one. What cannot be rewritten goes to `problems`.
std::vector<std::string> fold(Program program, const std::vector<std::string>& args,
                              std::vector<std::string>& problems) {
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
    if (!known) {
      problems.push_back(refusal(flag, option, program));
    } else if (values.empty()) {
      problems.push_back(fmt::format("{0} needs a value: {0} {1}", flag, option->placeholder()));
    } else {
      folded.push_back(flag);
      folded.push_back(fmt::format("{}", fmt::join(values, std::string_view(&kUnitSeparator, 1))));
    }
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
    words.insert(words.begin(), "--data-path");
  }
  std::vector<std::string> problems;
  for (const cxxopts::KeyValue& flag : read_flags(fold(program, words, problems))) {
    const Option& option = option_named(flag.key());
    collect_problem(problems, [&] {
      option.assign(settings, option.is_list() ? unfold(flag.value()) : std::vector{flag.value()});
      settings.origins[option.name] = {};
    });
  }
  if (settings.list_presets) {
    return {Command::Action::print, settings, presets_text(program)};
  }
  if (const auto preset = settings.preset) {
    collect_problem(problems, [&] { apply_preset(*preset, settings); });
  }
  throw_if_any(problems);
  return {Command::Action::run, settings, ""};
}

}  // namespace vitpar::config
