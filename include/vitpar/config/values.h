#pragma once

// Settings by name, as one would type them.

#include <map>
#include <string>
#include <vector>

#include "vitpar/config/settings.h"

namespace vitpar::config {

// The words of each option, by its name with dashes.
using Values = std::map<std::string, std::vector<std::string>>;

// Of every option of the settings' program that has a value, given or not.
Values values_of(const Settings& settings);

// The reverse. Names that this version does not know are passed over.
Settings settings_from(Program program, const Values& values);

// Throws an InputError for a value that the option does not take.
void set_value(Settings& settings, const std::string& name, const std::vector<std::string>& words,
               const Origin& origin = {});

// Whether a flag, a file, a preset or code chose its value, even if that is the default.
bool is_given(const Settings& settings, const std::string& name);

// Which of those it was. A flag, a file and code count as the user.
bool is_from_user(const Settings& settings, const std::string& name);
bool is_from_preset(const Settings& settings, const std::string& name);
bool is_from_checkpoint(const Settings& settings, const std::string& name);

// As --config takes them. Defaults and derived values are comments, and the flags that only say
// where to read settings or what to print are left out.
std::string to_yaml(const Settings& settings);

}  // namespace vitpar::config
