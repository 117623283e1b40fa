#pragma once

// Presets, which are named sets of default settings.

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "vitpar/config/settings.h"

namespace vitpar::config {

// Presets that differ only in some sizes.
struct PresetFamily {
  std::string_view title;
  Program program;
  std::string_view about;
  std::string yaml;                       // the settings that the presets share
  std::vector<std::string_view> columns;  // the options in which they differ
  std::string_view table;                 // a line for each: its name, then those values

  std::vector<std::vector<std::string>> rows() const;
  Settings shared() const;  // `yaml`, as a layer of settings
};

std::span<const PresetFamily> all_presets();

// These two fill in the options that `settings` has not set, directly or through an alternative.
void apply_preset(std::string_view name, Settings& settings);
void apply_benchmark(Settings& settings);  // does nothing unless a benchmark is asked for

// Does what `fill_in` does, for defaults that give way where they would contradict the settings.
void fill_in_defaults(Settings& settings, Settings layer);

}  // namespace vitpar::config
