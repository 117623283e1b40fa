#pragma once

// Parses a program's command line, and speaks of its flags in messages.

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "vitpar/config/settings.h"

namespace vitpar::config {

// What a command line asks a program to do.
struct Command {
  enum class Action : uint8_t {
    run,      // with `settings`
    print,    // write `text` to standard output (--help, --list-presets)
    version,  // print the version
  };

  Action action = Action::run;
  Settings settings;
  std::string text;
};

// Reads a command line, without the program's name: flags over files over the preset over the
// defaults. Throws one InputError for all unknown names and bad values. `resolve` checks the
// settings against each other.
Command parse(const Settings& blank, const std::vector<std::string>& args);
inline Command parse(Program program, const std::vector<std::string>& args) {
  return parse(Settings{.program = program}, args);
}

// For messages: an option with its value and its origin, such as "--lr 0.1 (run.yaml:3)".
std::string as_flag(const Settings& settings, std::string_view name);
// Returns how to take an option's value back, such as "leave out --lr". Empty where the user
// cannot, as for a number that came from a preset or a checkpoint.
std::string way_to_drop(const Settings& settings, std::string_view name);

// The width of standard output now, if it is a terminal.
int terminal_columns(int otherwise);

// Every option and preset as Markdown: the generated part of docs/options.md.
std::string reference_markdown();

}  // namespace vitpar::config
