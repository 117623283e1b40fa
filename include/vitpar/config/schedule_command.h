#pragma once

// The command `vitpar schedule`.

#include <string>

#include "vitpar/config/settings.h"

namespace vitpar::config {

// Runs `vitpar schedule`: writes the files that the settings name and returns what to print. Throws
// an InputError for a wrong setting or an unwritable file.
std::string schedule_command(const Settings& given);

}  // namespace vitpar::config
