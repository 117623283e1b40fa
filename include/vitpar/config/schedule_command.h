#pragma once

#include <string>
#include <vector>

namespace vitpar::config {

// Runs `vitpar schedule` with the arguments that follow those words: writes the files that they
// name and returns what to print. Throws an InputError for a wrong argument or an unwritable file.
std::string schedule_command(const std::vector<std::string>& args);

}  // namespace vitpar::config
