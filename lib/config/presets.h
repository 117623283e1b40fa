#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "vitpar/config/settings.h"

namespace vitpar::config {

// Presets that differ only in some sizes.
struct PresetFamily {
  std::string_view title;
  Program program;
  std::string_view about;
  std::string_view yaml;                  // what they share
  std::vector<std::string_view> columns;  // the options in which they differ
  std::string_view table;                 // a line for each: its name, then those values

  std::vector<std::vector<std::string>> rows() const;
  Settings shared() const;  // as a layer
};

std::span<const PresetFamily> all_presets();

// These two fill in whatever the settings do not say in one way or another.
void apply_preset(std::string_view name, Settings& settings);
void apply_benchmark(Settings& settings);  // if they ask for one

}  // namespace vitpar::config
