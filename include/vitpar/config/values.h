#pragma once

// Settings by name, as one would type them.

#include <map>
#include <string>
#include <vector>

#include "vitpar/config/settings.h"

namespace vitpar::config {

// The words of each option, by its name with dashes.
using Values = std::map<std::string, std::vector<std::string>>;

// Returns the values of all options of the settings' program that have one, given or not.
Values values_of(const Settings& settings);

// Undoes `values_of`, starting from blank settings. Names that this version does not know are
// passed over.
Settings settings_from(Settings blank, const Values& values);

// Returns settings of the same program, with no option given.
Settings blank_like(const Settings& settings);

// Returns the program's name as checkpoints store it: "gpt", "vit" or a recipe's name.
std::string stored_name(const Settings& settings);

// Returns whether the settings' program has this built-in option.
bool has_option(const Settings& settings, const std::string& name);

// Throws an InputError for a value that the option does not take.
void set_value(Settings& settings, const std::string& name, const std::vector<std::string>& words,
               const Origin& origin = {});

// Returns whether a flag, a file, a preset or code chose the value, even if that is the default.
bool is_given(const Settings& settings, const std::string& name);

// These say where a chosen value came from. A flag, a file and code count as the user.
bool is_from_user(const Settings& settings, const std::string& name);
bool is_from_preset(const Settings& settings, const std::string& name);
bool is_from_checkpoint(const Settings& settings, const std::string& name);

// Returns the settings as --config takes them. Defaults and derived values are comments, and the
// flags that only say where to read settings or what to print are left out.
std::string to_yaml(const Settings& settings);

}  // namespace vitpar::config
