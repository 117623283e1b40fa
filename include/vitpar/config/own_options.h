#pragma once

// The command line of a user's own trainer.

#include <limits>
#include <string>
#include <vector>

#include "vitpar/config/roles.h"

namespace vitpar::config {

// An option that a recipe adds. It becomes a flag, a key of settings files and a line of --help,
// and checkpoints store its value.
struct OwnOption {
  std::string name;     // in lower case with dashes, such as "noise-level"
  OptionValue initial;  // its default, which gives its type; an empty text or list means unset
  std::string help;
  // Says what a run takes from a checkpoint. A resumed run takes the stored value unless the flag
  // is given, and for `Role::architecture` another value is an error. An option that shapes the
  // model needs that role.
  Role::Kind role = Role::recipe;
  double least = -std::numeric_limits<double>::infinity();  // the range of a number
  double most = std::numeric_limits<double>::infinity();
  std::vector<std::string> choices;  // of a text; empty for any
};

struct OwnProgram {
  std::string name, about;
  std::vector<OwnOption> options;
  std::string defaults;  // flags, which the user's flags, files and checkpoints override
  bool takes_transformer_options = false;
  Program base = Program::recipe;  // whose built-in options it has
};

// Returns the settings from which `parse` starts for such a program: the options of its base
// and the program's own, none of them given. Throws an InputError if a name is taken.
Settings blank_settings(const OwnProgram& program);

}  // namespace vitpar::config
