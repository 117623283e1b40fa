#pragma once

#include <string>
#include <vector>

#include "vitpar/config/settings.h"

namespace vitpar::config {

// What a command line asks a program to do.
struct Command {
  enum class Action {
    run,      // train with `settings`
    print,    // write `text` to standard output (--help, --list-presets)
    version,  // print the version
  };

  Action action = Action::run;
  Settings settings;
  std::string text;
};

// Reads a command line, without the program's name: the defaults, then the preset, then the flags.
// Throws one InputError for all unknown flags and bad values. `resolve` checks the settings
// against each other.
Command parse(Program program, const std::vector<std::string>& args);

}  // namespace vitpar::config
