// Formats the schema and the presets for --help, --list-presets and the tables of docs/options.md.

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <sys/ioctl.h>
#include <unistd.h>

// std::regex is slow to compile, and overflows the stack on a long argument.
#ifndef CXXOPTS_NO_REGEX
#define CXXOPTS_NO_REGEX
#endif
#include <cxxopts.hpp>

#include "flags.h"
#include "presets.h"
#include "schema.h"
#include "vitpar/config/command.h"

namespace vitpar::config {
namespace {

constexpr size_t kHelpWidth = 100;

std::string replaced(std::string_view original, char from, std::string_view to) {
  std::string result;
  for (const char letter : original) {
    result += letter == from ? to : std::string_view(&letter, 1);
  }
  return result;
}

// Empty where the help itself says what happens without the option.
std::string default_text(const Option& option, const Settings& defaults = {}) {
  const std::string value =
      option.is_switch() && !option.is_set(defaults) ? "" : option.value(defaults);
  return value == "\n" ? "a newline" : value;
}

std::string meaning_of(const Option& option) {
  return fmt::format("{}{}", option.help, option.values.adds_up ? " Repeats add up." : "");
}

// The flags that a family's presets share, in indented lines.
std::string preset_flags(const PresetFamily& family) {
  const Settings settings = family.shared();
  std::string lines;
  std::string line = "   ";
  for (const Option& option : all_options()) {
    if (option.is_from_preset(settings)) {
      const std::string flag =
          " --" + option.name + (option.is_switch() ? "" : " " + option.value(settings));
      if (line.size() + flag.size() > kHelpWidth) {
        lines += std::exchange(line, "   ") + "\n";
      }
      line += flag;
    }
  }
  return lines + line + "\n";
}

// A table of the options in which the presets differ, in Markdown that also reads well as text.
std::string preset_table(const PresetFamily& family) {
  if (family.columns.empty()) {
    return "";
  }
  std::string table =
      fmt::format("\n| {:15} | {} |\n| {:-<15} |", "preset", fmt::join(family.columns, " | "), "");
  for (const std::string_view column : family.columns) {
    table += fmt::format(" {:-<{}} |", "", column.size());
  }
  for (const auto& row : family.rows()) {
    table += fmt::format("\n| {:15} |", row[0]);
    for (size_t i = 1; i < row.size(); ++i) {
      table += fmt::format(" {:>{}} |", row[i], family.columns[i - 1].size());
    }
  }
  return table + "\n";
}

std::string markdown_row(const Option& option) {
  const std::string usage =
      option.is_switch() ? option.name : option.name + " " + option.placeholder();
  std::vector<std::string_view> programs = option.program_names();
  for (std::string_view& name : programs) {
    name.remove_prefix(name.find_first_of("_ ") + 1);
  }
  if (option.is_listed_for(Program::recipe) || (option.programs & kOwnTransformerBit) != 0) {
    programs.emplace_back("recipe");
  }
  const std::string program = fmt::format("{}", fmt::join(programs, ", "));
  return fmt::format("| `--{}` | {} | {} | {} | {} | {} |\n", replaced(usage, '|', "\\|"), program,
                     name_of(option.role.kind), default_text(option), option.range(),
                     meaning_of(option));
}

}  // namespace

std::string help_text(const Settings& blank) {
  const ProgramInfo& info = info_of(blank);
  const Settings defaults = defaults_of(blank);
  cxxopts::Options layout(std::string(info.name), fmt::format("{}\n", info.about));
  layout.custom_help(std::string(info.usage)).set_width(kHelpWidth);
  std::vector<std::string> topics;
  for (const Option& option : options_of(blank)) {
    if (!option.is_listed_for(blank.program)) {
      continue;
    }
    if (topics.empty() || topics.back() != option.topic) {
      topics.emplace_back(option.topic);
    }
    const std::string initial = default_text(option, defaults);
    std::string meaning = meaning_of(option);
    if (!initial.empty()) {  // a recipe's default replaces what the text says of its own
      meaning = meaning.substr(0, std::min(meaning.find(" Required."), meaning.find(" Default: ")));
      meaning += fmt::format(" Default: {}.", initial);
    }
    layout.add_options(topics.back())(
        option.name, meaning,
        option.is_switch() ? cxxopts::value<bool>() : cxxopts::value<std::string>(),
        option.placeholder());
  }
  layout.add_options(topics.emplace_back("Other"))("h,help", "Print this help and exit.")(
      "version", "Print the versions of vitpar and LibTorch, and exit.");
  return fmt::format(
      "{}\nLists are separated by spaces. --flag=false turns a switch off. The last repeat of a "
      "flag wins, unless it says otherwise.\n\nExample:\n  {} {}\n",
      layout.help(topics), info.name, info.example);
}

int terminal_columns(int otherwise) {
  winsize size{};
  return ::ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col
                                                                           : otherwise;
}

std::string presets_text(Program program) {
  std::string lines;
  for (const PresetFamily& preset : all_presets()) {
    if (preset.program == (program == Program::predict ? Program::vit : program)) {
      lines += fmt::format("{}: {}\n{}{}\n", preset.title, preset.about, preset_flags(preset),
                           preset_table(preset));
    }
  }
  return lines;
}

std::string reference_markdown() {
  std::string page;
  std::string_view topic;
  for (const Option& option : all_options()) {
    if (std::exchange(topic, option.topic) != option.topic) {
      page += fmt::format(
          "\n### {}\n\n| flag | for | role | default | range | meaning |\n"
          "| --- | --- | --- | --- | --- | --- |\n",
          topic);
    }
    page += markdown_row(option);
  }
  for (const PresetFamily& preset : all_presets()) {
    page += fmt::format("\n### Preset `{}`\n\n{}\n\n{}{}", preset.title, preset.about,
                        preset_flags(preset), preset_table(preset));
  }
  return page;
}

}  // namespace vitpar::config
