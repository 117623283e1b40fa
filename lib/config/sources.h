#pragma once

// The sources of settings. Each makes a layer: a `Settings` whose `origins` say what it has set.

#include <string>
#include <string_view>
#include <vector>

#include "vitpar/config/settings.h"

namespace vitpar::config {

// At most this many problems are listed, and the checking of a file stops soon after that many.
inline constexpr size_t kMostProblems = 20;

// A flag or a key, with its value.
struct Entry {
  std::string typed;               // such as "--num-layers" or "fp16.loss_scale"
  std::string name;                // without leading dashes, and with '-' for '_'
  std::vector<std::string> words;  // none if the value is missing
  std::string place;               // such as "run.yaml:12"; empty for a flag
  bool is_null = false;            // whether the value is null, which means "not set"

  std::string at_place(std::string_view message) const {
    return (place.empty() ? "" : place + ": ") + std::string(message);
  }
};

// Refuses a pipe, and a file that is too large to hold settings.
std::string read_settings_text(const std::string& path);

// YAML or JSON. A nested key is joined to its parents' by dots, and nested lists are flattened.
std::vector<Entry> read_entries(const std::string& path);
std::vector<Entry> parse_entries(const std::string& text, const std::string& path);

// Whether two words are the same text, number or switch.
bool is_same_value(std::string_view a, std::string_view b);

// Keeps the first of each name. A repeat with another value is a problem.
std::vector<Entry> without_repeats(const std::vector<Entry>& entries,
                                   std::vector<std::string>& problems);

// Returns an entry for each option that the flag or key stands for. One that has no effect here
// gives none, and is noted in `layer`. Throws if the name is unknown or unsupported.
std::vector<Entry> in_own_terms(const Entry& entry, Settings& layer);

// The few names that `typed` may misspell or abbreviate; none unless one is plausible.
std::vector<std::string> nearest_names(std::string_view typed,
                                       const std::vector<std::string>& names);

// Refuses URLs, unexpanded ~ or $, and stray characters in the option's paths, unless they exist.
void require_plain_paths(const Settings& settings, std::string_view name);

// Sets the option that the entry names.
void take(const Entry& entry, Settings& layer, Origin::Kind kind = Origin::user);

// Copies the options that `lower` has set, unless `settings` sets them or an alternative to them.
void fill_in(Settings& settings, const Settings& lower);

// These two read the --config and --neox-config files that `above` names into a layer.
Settings read_config(const Settings& above, std::vector<std::string>& problems);
Settings read_neox_config(const Settings& above, std::vector<std::string>& problems);

bool is_neox_key(std::string_view name);

}  // namespace vitpar::config
