#pragma once

#include <span>
#include <string_view>

#include "vitpar/config/settings.h"

namespace vitpar::config {

struct Preset {
  std::string_view name;
  Program program;
  std::string_view about;
  std::string_view yaml;  // keys are option names
};

std::span<const Preset> all_presets();

// Fills in, from the preset `name`, whatever the user has not said in one way or another.
void apply_preset(std::string_view name, Settings& settings);

}  // namespace vitpar::config
