#pragma once

// What the command line's parser and --help share.

#include <string>

#include "vitpar/config/settings.h"

namespace vitpar::config {

// Returns the layer of a recipe's default flags; blank settings for any other program.
Settings defaults_of(const Settings& blank);

std::string help_text(const Settings& blank);
std::string presets_text(Program program);

}  // namespace vitpar::config
