#pragma once

// std::regex is slow to compile, and overflows the stack on a long argument.
#ifndef CXXOPTS_NO_REGEX
#define CXXOPTS_NO_REGEX
#endif
#include <cxxopts.hpp>

#include <string>

#include "vitpar/config/settings.h"

namespace vitpar::config {

std::string help_text(Program program);
std::string presets_text(Program program);

}  // namespace vitpar::config
